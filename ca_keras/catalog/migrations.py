"""Catalogues of version 1: how they are read as they lie, and upgraded by their first edit."""

import numpy as np

from ca_keras.matching import calibration, weighing
from ca_keras.matching.fitting import Fit

_UNLABELLED = "TABLE unlabelled (name TEXT, digest BLOB UNIQUE, embedding BLOB)"

VIEW_1 = (
    "PRAGMA temp_store = MEMORY",
    "CREATE TEMP VIEW photos AS SELECT *, '' AS context, x'' AS patches FROM main.photos",
    "CREATE TEMP VIEW state AS SELECT *, '{}' AS layout FROM main.state",
    f"CREATE TEMP {_UNLABELLED}",
)
UPGRADE_1 = (
    "ALTER TABLE photos ADD COLUMN context TEXT DEFAULT ''",
    "ALTER TABLE photos ADD COLUMN patches BLOB DEFAULT x''",
    "ALTER TABLE state ADD COLUMN layout TEXT DEFAULT '{}'",
    f"CREATE {_UNLABELLED}",
    "PRAGMA user_version = 2",
)


def current_fit(fit: Fit) -> Fit:
    """A fit of either version under today's names. It gives the answers that it always gave."""
    if "attention" not in fit:
        return fit
    log_scale, few, many = fit.pop("calibration")
    weight, log_sharpness = fit.pop("attention")
    mix = calibration.Mix(
        first_stage=np.exp(log_scale), few=few, many=many, vectors=weight, patches=0
    )
    return {
        **fit,
        **weighing.starting_dials(1)._asdict(),
        "mix": np.array(mix, np.float32),
        "log_sharpness": log_sharpness,
    }
