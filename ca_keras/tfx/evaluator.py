"""A ready configuration for TFX's Evaluator."""

from collections.abc import Sequence
from typing import Any

from ca_keras.errors import InputError
from ca_keras.serving import for_evaluator

# So that rounding does not refuse a model that is exactly as good.
_ROUNDING = 1e-9


def tfx_eval_config(
    *,
    label_key: str = "label",
    context: str | Sequence[str] = "context",
    least_accuracy: float = 0.5,
    most_loss: float = 0.0,
    many_classes: bool = False,
) -> Any:
    """A `tfma.EvalConfig` with the `accuracy` overall, for each class and in each context.

    An example of a class that the model lacks counts as wrong, and an unreadable one is left out.
    Only the overall accuracy decides on the blessing.

    Args:
        label_key: The feature that holds the name of the class.
        context: The features to slice by.
        least_accuracy: A model below this share is not blessed.
        most_loss: Nor is one that is further than this below the last blessed model.
        many_classes: Reads only the best few classes, through `classify`, so that the work does
            not grow with the number of classes. That leaves out the confusion matrix.
    """
    for name, share in (("least_accuracy", least_accuracy), ("most_loss", most_loss)):
        if not 0 <= share <= 1:
            raise InputError(f"{name} is a share from 0 to 1, not {share}.")
    try:
        import tfx  # noqa: F401, I001  It stands in for a module that TFMA needs and lacks.
        import tensorflow_model_analysis as tfma
    except ModuleNotFoundError as error:
        raise InputError(
            "This needs TFX. Run pip install '.[tfx]' in ca_keras's folder."
        ) from error

    gate = {
        "value_threshold": {"lower_bound": {"value": least_accuracy}},
        "change_threshold": {
            "direction": "HIGHER_IS_BETTER",
            "absolute": {"value": -most_loss - _ROUNDING},
        },
    }
    # The precision of the best class is the accuracy. Keras's accuracy fails on a label that the
    # model lacks, and a recall would pass over it, and so favour a model that has lost a class.
    accuracy = {
        "class_name": "Precision",
        "config": '{"name": "accuracy", "thresholds": 0.0}',
        "per_slice_thresholds": [{"slicing_specs": [{}], "threshold": gate}],
    }
    # With `top_k` in the metric's own config, TFMA would not find it for the gate.
    gated = {"metrics": [accuracy], "binarize": {"top_k_list": {"values": [1]}}}
    others = [{"class_name": "ExampleCount"}]
    if not many_classes:
        others.append({"class_name": "MultiClassConfusionMatrixPlot"})
    signature = "classify" if many_classes else for_evaluator.SIGNATURE
    keys = [label_key, *([context] if isinstance(context, str) else context)]
    return tfma.EvalConfig(
        model_specs=[{"signature_name": signature, "label_key": label_key}],
        slicing_specs=[{}, *({"feature_keys": [key]} for key in keys)],
        metrics_specs=[gated, {"metrics": others}],
    )
