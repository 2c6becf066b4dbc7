"""What all the `catalog` commands take and print."""

from typing import Any

from ca_keras.catalog.editor import Editor
from ca_keras.cli.command import Flags, Result, require
from ca_keras.recognition.decision import percent


def define(values: Flags) -> None:
    """Defines `--catalog`."""
    require(values, "catalog", "The catalogue's folder.")


def size(catalog: Editor) -> Result:
    """How large a catalogue is now."""
    counts = catalog.products()
    data = {"products": len(counts), "photos": sum(counts.values())}
    return Result(data, [f"{catalog.path} has {len(counts)} products and {data['photos']} photos."])


def spelled(calibration: dict[str, Any] | None, of_scenes: bool = False) -> str:
    """A calibration for people."""
    if of_scenes:
        return f"In scenes: {spelled(calibration)}".replace("held-back photos", "found items")
    if calibration is None:
        return "It is not calibrated, so it accepts nothing. Run catalog calibrate."
    if calibration["outdated"]:
        return (
            f"Edits have outdated its calibration for {percent(calibration['precision'])}, so it "
            "accepts nothing until that is shown again. catalog calibrate tries it now."
        )
    text = (
        f"For a precision of {percent(calibration['precision'])}, it accepts answers with a "
        f"confidence of {calibration['bar']:.1%} or more. That covered "
        f"{calibration['coverage']:.1%} of {calibration['photos']} held-back photos, of which "
        f"{calibration['strangers']} were of strangers."
    )
    if (share := calibration["stranger_share"]) is not None:
        text += f" It allows for {share:.0%} of strangers." if share else " The range is complete."
    if calibration["recall"] is None:
        return f"{text} No recall is promised for the choices."
    return (
        f"{text} For a recall of {percent(calibration['recall'])}, it offers "
        f"{calibration['mean_choices']:.2f} choices on average."
    )
