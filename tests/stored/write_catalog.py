"""Writes a catalogue with all its parts: python -m tests.stored.write_catalog tests/stored/vN"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import ca_keras as ca
from tests import checkpoints, helpers

folder = Path(sys.argv[1])
plain = helpers.patterns(8, 8, noise=150)
is_stock = plain.rows % 8 == 0
pixels = np.where(is_stock[:, None, None, None], plain.store // 2 + 127, plain.store)
examples = ca.Examples.from_arrays(
    pixels, plain.labels, contexts=np.where(is_stock, "stock", "shop")
)
with tempfile.TemporaryDirectory() as scratch:
    helpers.backbone().save(f"{scratch}/own.keras")
    backbone = f"{scratch}/own.keras+{checkpoints.write_siglip(Path(scratch, 'siglip'))}"
    catalog = ca.Catalog.build(
        examples.take(is_stock | (plain.labels > 1)),
        folder / "catalog",
        backbone=backbone,
        image_size=helpers.SIDE,
        unlabelled=helpers.patterns(6, 1, seed=1),
        details={"1": {"barcode": "0012"}},
        names={"1": "Green tea"},
    )
held_back = helpers.patterns(10, 8, noise=60)
catalog.calibrate(ca.Examples.from_arrays(held_back.store, held_back.labels), 0.6)
catalog.rename("1", "tea")
rows = ca.predict(catalog, helpers.patterns(2, 1, noise=90))
(folder / "answers.json").write_text(json.dumps({"catalog": [row["scores"] for row in rows]}))
(folder / "decisions.json").write_text(json.dumps([catalog.calibration(), rows]))
