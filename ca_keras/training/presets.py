"""Presets: the settings that suit a kind of data, a named source and a learner."""

import dataclasses

import numpy as np

from ca_keras.data.examples import Examples
from ca_keras.data.split_names import PARTS
from ca_keras.datasets.registry import preset_of
from ca_keras.datasets.source import DRAWINGS, PHOTOS, Preset, Values
from ca_keras.errors import InputError, log, require_choice
from ca_keras.networks import bodies, signals
from ca_keras.training import augmenting, context_tasks, drawings, plan, preparing, unused
from ca_keras.training.settings import Settings

_LEARNERS: dict[str, Values] = {
    "maml": {},
    "maml++": {"inner_steps": 2},
    "prototypes": {},
    "reptile": {
        "inner_steps": 5,
        "inner_rate": 1e-3,
        "inner_batch": 10,
        "outer_rate": 1.0,
        "schedule": "linear",
        "queries": 9,
        "meta_batch": 2,
    },
}
_REGRESSION: Values = {"shots": 10, "queries": 10, "meta_batch": 8}
_FOR_COPIES = "tilt", "crop", "blur", "light"
# So short a run would spend longer on compiling than it saves.
_SIGNALS: Values = {"network": "temporal_full", "execution": "graph", "iterations": 300}
_SIGNALS |= {"validate_every": 50, "validation_episodes": 40, "outer_rate": 1e-3}


def resolve(examples: Examples, given: Values) -> Settings:
    """The preset for these examples, overridden by what was given. None means not given."""
    for name in given:
        require_choice("setting", name, sorted(f.name for f in dataclasses.fields(Settings)))
    given = {name: value for name, value in given.items() if value is not None}
    given = _task_and_learner(examples, given) | given
    asked = Settings(**given)
    values = _for_data(examples, asked)
    if asked.preset == "paper":
        values |= _paper(examples, asked)
    settings = Settings(**values | given | plan.forced_settings(given, examples))
    if settings.train_ways and "train_ways" not in given and not preparing.fits(examples, settings):
        settings = dataclasses.replace(settings, train_ways=None)
    return settings if "queries" in given else _with_fewer_queries(examples, settings)


def _task_and_learner(examples: Examples, given: Values) -> Values:
    asked = Settings(**given)
    if asked.preset == "paper":
        return {}
    is_personal = (
        asked.task == "context" if "task" in given else context_tasks.are_contexts(examples, asked)
    )
    asks_for_steps = asked.head == "fixed" or not given.keys().isdisjoint(unused.OF_INNER_STEPS)
    suits_prototypes = is_personal or signals.is_signal(examples.input_shape)
    return {
        "task": "context" if is_personal else "classes",
        "learner": "prototypes" if suits_prototypes and not asks_for_steps else asked.learner,
    }


def _for_context_tasks(examples: Examples, asked: Settings, queries: int) -> Values:
    ways, spare = context_tasks.sizes(examples, asked.shots)
    if asked.split == "class":
        raise InputError("--task=context tests on new contexts. Drop it, or --split=class.")
    if ways < 2:
        raise InputError(
            f"--task=context needs two classes of {asked.shots + 1} examples in every context. "
            "Name the contexts with --context, or drop it."
        )
    values: Values = {"ways": ways, "queries": min(queries, spare), "within_context": 1.0}
    return values | ({"meta_batch": 2} if ways > asked.ways else {})


def _with_fewer_queries(examples: Examples, settings: Settings) -> Settings:
    """Small classes, and classes that a split cuts up, get by with fewer than the preset's."""
    spare = int(np.bincount(examples.labels).min()) - settings.shots
    spare += augmenting.COPIES * settings.has_copies
    settings = dataclasses.replace(settings, queries=max(min(settings.queries, spare), 1))
    fewest = dataclasses.replace(settings, queries=1)
    if preparing.fits(examples, settings) or not preparing.fits(examples, fewest):
        return settings
    settings = preparing.raised_to_fit(examples, fewest, "queries", settings.queries)
    log.info("Using --queries=%d, since the split leaves too few for more.", settings.queries)
    return settings


def _for_data(examples: Examples, asked: Settings) -> Values:
    values = dict(_LEARNERS[asked.learner])
    if examples.targets is not None:
        values |= _REGRESSION
    if not examples.is_encoded:
        rank = len(examples.input_shape)
        values["network"] = {3: "conv4", 4: "resnet18_tcn"}.get(rank, "mlp")
    if signals.is_signal(examples.input_shape):
        values |= {n: v for n, v in _SIGNALS.items() if n not in _LEARNERS[asked.learner]}
        if examples.targets is not None and asked.learner != "reptile":
            del values["outer_rate"]  # A regressor's heads start at zero, and have further to go.
    if asked.task == "context" and examples.targets is None:
        values |= _for_context_tasks(examples, asked, values.get("queries", asked.queries))
    values |= _for_source(examples, asked)
    if values.get("network") == "resnet18_tcn":
        values |= {"execution": "graph", "augment": ("shift", "tilt"), "validation_episodes": 20}
    if asked.backbone:
        values |= {"network": "linear", "augment": (), "image_size": 224, "channels": 3}
        values |= {"iterations": 500, "validate_every": 50, "validation_episodes": 400}
        values["first_order"] = False
        if _lacks_queries(examples, asked.shots):
            values["augment"] = _FOR_COPIES
        values["inner_rate" if asked.learner == "reptile" else "outer_rate"] = 1e-4
    return values


def _lacks_queries(examples: Examples, shots: int) -> bool:
    """Whether a class that may train has nothing left once its support is drawn."""
    trained = slice(None) if examples.parts is None else examples.parts == PARTS[0]
    sizes = np.unique_counts(examples.labels[trained]).counts
    return examples.targets is None and any(sizes <= shots)


def kind_of_pictures(examples: Examples, asked: Settings) -> Preset | None:
    """The preset that suits image files which come from no named source."""
    is_free = not examples.source and examples.targets is None and not asked.backbone
    is_free &= (asked.task, asked.preset) == ("classes", "default")
    if not (is_free and examples.is_encoded):
        return None
    if drawings.are_line_drawings(examples):
        return DRAWINGS
    return PHOTOS if asked.image_size >= bodies.SMALLEST_POOLED else None


def _for_source(examples: Examples, asked: Settings) -> Values:
    preset = kind_of_pictures(examples, asked) or preset_of(examples.source)
    values = preset.always | preset.by_learner.get(asked.learner, {})
    is_tied = asked.learner == "reptile" or asked.head == "fixed" or asked.preset == "paper"
    if is_tied or asked.backbone or not preset.many_ways:
        return values
    return (
        values | preset.many_ways | {"train_ways": max(preset.many_ways["train_ways"], asked.ways)}
    )


def _paper(examples: Examples, asked: Settings) -> Values:
    """The reference settings of each learner, and the literal adversary of Perrett et al."""
    if asked.learner == "prototypes":
        raise InputError("Perrett et al. give no settings for prototypes. Drop --preset=paper.")
    source = preset_of(examples.source)
    # They draw episodes as usual, and leave the contexts to the adversary.
    values: Values = {"head": "fixed", "within_context": 0.0, "context_weight": 1.0}
    values |= {"validate_every": 500, "augment": (), "inner_steps": 5, "first_order": False}
    if asked.learner != "reptile":
        values |= {
            "outer_rate": 1e-3,
            "schedule": "constant" if asked.learner == "maml" else "cosine",
        }
    if examples.targets is not None:
        return values | {"inner_steps": 10, "context_steps": 1} | source.paper
    if source.are_photos:
        reptile: Values = {"inner_steps": 8, "queries": 15 - min(asked.shots, 14)}
        by_learner: dict[str, Values] = {
            "maml": {"meta_batch": 4, "inner_rate": 0.05, "queries": 15, "test_steps": 10},
            "maml++": {"meta_batch": 2, "inner_rate": 0.01, "queries": 15, "schedule": "constant"},
            "reptile": reptile,
        }
    else:
        few = asked.ways <= 5
        maml = {"meta_batch": 32, "inner_steps": 1, "test_steps": 3} if few else {"meta_batch": 16}
        reptile = {} if few else {"inner_batch": 20, "inner_steps": 10, "inner_rate": 5e-4}
        by_learner = {
            "maml": {**maml, "inner_rate": 0.4, "queries": asked.shots},
            "maml++": {"meta_batch": 8, "inner_rate": 0.1, "queries": 1},
            "reptile": {**reptile, "queries": 10 - min(asked.shots, 9)},
        }
        if asked.split == "class":
            values["augment"] = ("turns",)
    values["iterations"] = {"maml": 60_000, "maml++": 50_000, "reptile": 100_000}[asked.learner]
    if asked.learner == "reptile":
        values |= {"meta_batch": 5, "test_steps": 50}
    return values | source.paper | by_learner[asked.learner]
