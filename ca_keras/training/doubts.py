"""What may be amiss with data that can be trained on. `train` and `inspect` both say it."""

import math

from ca_keras import choices
from ca_keras.data import limits
from ca_keras.data.examples import Examples
from ca_keras.errors import log, some
from ca_keras.training.settings import Settings


def announce(s: Settings, examples: Examples, has_own_body: bool = False) -> None:
    """Logs one warning for each doubt."""
    if s.task == "context" and examples.targets is None and examples.order is None:
        log.warning(
            "If examples are cut from longer recordings, name their times with --order, or "
            "neighbours will flatter the scores."
        )
    if examples.are_images:
        return
    steps, *rest = examples.input_shape
    if s.network in choices.TEMPORAL_NETWORKS and not has_own_body and math.prod(rest) > steps:
        log.warning(
            "An input is read as %d steps in %d channels. If time is the last axis, swap the two.",
            *(steps, math.prod(rest)),
        )
    if len(rows := limits.spikes(examples)):
        log.warning(
            "A value in example %s is over a thousand times its usual size, and will skew the "
            "scaling. If it is in other units, or is a code for a gap, mend it.",
            some(rows),
        )
