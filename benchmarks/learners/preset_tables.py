"""The tables on the presets for drawings and for photos."""

import numpy as np

from benchmarks.tabling import LEARNERS, Rows, records, table

_HELD_OUT = {"class": "423 characters", "context": "8 alphabets"}
_HELD_OUT["folder"] = "423 characters, with the files as a plain folder"
_SHOTS = {"1-shot": "1 shot", "5-shot": "5 shots"}


@table
def omniglot() -> Rows:
    yield "Held out", "Learner", "One-shot task", "Accuracy", "Iterations", "Minutes of one core"
    for key, found in sorted(records("omniglot").items(), key=lambda item: "context" in item[0]):
        learner, split = key.split("/")
        cost = f"{found['iterations']:,}", f"{found['processor_seconds'] / 60:.0f}"
        for task, (mean, half) in found["scores"].items():
            accuracy = f"{100 * mean:.1f} ± {100 * half:.1f}"
            yield _HELD_OUT[split], LEARNERS[learner], task, accuracy, *cost


@table
def photo_settings() -> Rows:
    sets = {"mini_imagenet": "Mini-ImageNet", "cub": "CUB"}
    yield "Settings (`--variants`)", *(f"{s}, {n}" for s in sets.values() for n in _SHOTS.values())
    for variant, title in {
        "unmirrored": "Those flags",
        "strided": "A strided Conv-4 of 64 filters, second-order and without augmentation",
        "pooled": "Those flags with `mirror`",
        "many_ways": "The same, with 20 classes in a training episode",
        "strokes": "The same, with the network for drawings too",
    }.items():
        runs = (records("photo_settings").get(f"{name}/2000/{variant}") for name in sets)
        cells = (run and np.multiply(100, run[task]) for run in runs for task in _SHOTS)
        spelled = ("Not run" if own is None else "{:.1f} ± {:.1f}".format(*own) for own in cells)
        yield f"{title} (`{variant}`)", *spelled
