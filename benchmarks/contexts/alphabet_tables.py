"""The tables on context labels."""

from benchmarks.contexts import gains
from benchmarks.contexts.gains import FIRST_PLANTED, Gain
from benchmarks.tabling import LEARNERS, Rows, records, signed, table

# As chosen on reserved alphabets.
_BEST_AUGMENTATIONS = {
    "tint": "colour",
    "texture": "noise",
    "stroke": "thicken",
    "slant": "warp",
    "stripes": "mixed",
}


def _gain(setting: str, variant: str, learner: str = "maml", against: str = "baseline") -> Gain:
    group = f"final/{setting}/{learner}/1000/{variant}"
    return gains.gain(records("context"), group, against)


@table
def planted() -> Rows:
    yield "Learner", "Tint", "Background texture", "Stroke width", "Mean gain", "Time"
    for learner, name in LEARNERS.items():
        levels = (_gain(kind, "default", learner).levels() for kind in FIRST_PLANTED)
        mean = _gain("planted", "default", learner)
        yield name, *(f"{without:.1f} → {own:.1f}" for without, own in levels), mean, mean.cost()


@table
def colour() -> Rows:
    yield "Learner, on tint", "`--augment=colour`", "Context labels", "Gain from the labels"
    for learner, name in LEARNERS.items():
        found = _gain("tint", "default", learner, against="colour")
        yield name, *(f"{level:.1f}" for level in found.levels()), found


@table
def augmented() -> Rows:
    yield "Shortcut", "Best augmentation", "With that alone", "With labels too", "Gain from labels"
    for kind, name in _BEST_AUGMENTATIONS.items():
        if len((found := _gain(kind, f"{name}_and_labels", against=name)).by_split) > 1:
            yield f"`{kind}`", f"`{name}`", *(f"{level:.1f}" for level in found.levels()), found


@table
def natural() -> Rows:
    yield (
        "Context handling",
        "Alphabets",
        "Learner",
        "Splits where it was on",
        "Gain",
        "Worst split",
    )
    rows = [("Forced on", "within_and_swap", "5", "maml")]
    rows += [("The default", "default", n, learner) for n in ("5", "10") for learner in LEARNERS]
    for title, variant, setting, learner in rows:
        found = _gain(setting, variant, learner)
        share = f"{len(found.pairs)} of {len(found.by_split)}"
        yield title, setting, LEARNERS[learner], share, found, signed(min(found.by_split))


@table
def parts() -> Rows:
    yield "Part (`--variants`)", "Tint", "Texture", "Stroke", "Planted mean", "Natural, 5 alphabets"
    for variant, title in {
        "within_all": "Episodes within contexts",
        "swap": "Swapping",
        "within_and_swap": "Both",
    }.items():
        cells = [_gain(kind, variant).mean() for kind in FIRST_PLANTED]
        cells += [str(_gain(setting, variant)) for setting in ("planted", "5")]
        yield f"{title} (`{variant}`)", *cells


@table
def paper() -> Rows:
    yield "λ", "Without the adversary", "With it", "Gain", "Time"
    for weight in (0.1, 0.5, 1, 2, 10):
        found = _gain("5", f"paper_{weight}")
        yield weight, *(f"{level:.1f}" for level in found.levels()), found, found.cost()


@table
def paper_long() -> Rows:
    yield "Split", "Best-validated checkpoint", "Last checkpoint", "Minutes of training"
    found = gains.gain(records("context"), "final/5/maml/30000/paper_1")
    for split, (own, rival) in enumerate(found.pairs):
        scores = (f"{100 * rival[key]:.1f} → {100 * own[key]:.1f}" for key in ("accuracy", "last"))
        yield split, *scores, f"{rival['seconds'] / 60:.0f} → {own['seconds'] / 60:.0f}"
