"""What the runs of earlier releases lack. A setting that they did not have takes its default."""

from typing import Any

from ca_keras.meta.learner import Learner


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """Any `run.json`, with today's entries."""
    added: dict[str, Any] = {"digests": {}, "keys": {}}
    if "plan" not in stored:
        added["plan"] = _plan_of(stored.get("settings"))
    if "is_training_sampled" not in stored:  # It stored neither its training part nor validation.
        added["training_part"] = "train_sample"
    return added | stored


def optional_weights(learner: Learner) -> set[str]:
    """Checkpoints once lacked the statistics of a batch norm that is never called to train."""
    return {name for name, v in learner.pure.frozen.items() if v.name.startswith("moving_")}


def _plan_of(settings: Any) -> dict[str, Any] | None:
    """The plan that the settings fixed. None if they left a part of it to the probe."""
    if not isinstance(settings, dict):
        return None
    within, swap = settings.get("within_context"), settings.get("swap_context", 0.0)
    if within is None or (within and swap is None):
        return None
    weight = settings.get("context_weight", 0.0)
    return {"within_context": within, "swap_context": swap or 0.0, "context_weight": weight}
