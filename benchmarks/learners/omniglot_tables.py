"""The table on the Omniglot presets."""

from benchmarks.tabling import LEARNERS, Rows, records, table

_HELD_OUT = {"class": "423 characters", "context": "8 alphabets"}


@table
def omniglot() -> Rows:
    yield "Held out", "Learner", "One-shot task", "Accuracy", "Iterations", "Minutes of one core"
    for key, found in sorted(records("omniglot").items(), key=lambda item: item[0].split("/")[1]):
        learner, split = key.split("/")
        cost = f"{found['iterations']:,}", f"{found['processor_seconds'] / 60:.0f}"
        for task, (mean, half) in found["scores"].items():
            accuracy = f"{100 * mean:.1f} ± {100 * half:.1f}"
            yield _HELD_OUT[split], LEARNERS[learner], task, accuracy, *cost
