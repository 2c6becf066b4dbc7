"""From a user's examples to three checked parts that a learner can take."""

import dataclasses
from collections.abc import Iterator

import keras

from ca_keras.data import splits
from ca_keras.data.examples import Examples
from ca_keras.engine.survey import declared_shape
from ca_keras.episodes.drawing import require_enough
from ca_keras.errors import InputError, ShortageError, log, quietly
from ca_keras.networks import embedding
from ca_keras.training import augmenting
from ca_keras.training.settings import Settings


def prepare(
    examples: Examples,
    settings: Settings,
    body: keras.Model | None,
    backbone: keras.Model | None,
    skip_unreadable: bool,
) -> tuple[Examples, list[bytes]]:
    """The examples, decoded or embedded, and the digest of each photo that was embedded.

    Too few examples are refused first, since that is quick.
    """
    with quietly():
        checked_split(examples, settings)
    if backbone is not None:
        found = embedding.embed_all(backbone, examples, plain=True)
        return found.as_inputs(examples, skip_unreadable), found.digests
    if not examples.is_encoded:
        return examples, []
    shape = (settings.image_size, settings.image_size, settings.channels)
    declared = None if body is None else declared_shape(body)
    return examples.decoded(declared or shape, skip_unreadable=skip_unreadable), []


def checked_split(examples: Examples, settings: Settings) -> splits.Split:
    """The run's split, in which every part can fill an episode."""
    if examples.targets is not None and len(examples.class_names) == 1:
        raise InputError(
            "Regression needs several tasks to learn from, such as people or sites. "
            "Name the column that tells them apart with --context."
        )
    try:
        return _split(examples, settings)
    except ShortageError as error:
        options = [f"pass {flags}" for flags in _flags_that_fit(examples, settings)]
        if fits(dataclasses.replace(examples, conditions=None), settings):
            options.append("drop --condition")
        if settings.train_ways and fits(examples, dataclasses.replace(settings, train_ways=None)):
            options.append("lower --train_ways")
        remedy = ", or ".join([*options, "add data"])
        raise ShortageError(error.cause, f"{remedy[0].upper()}{remedy[1:]}.") from error


def fits(examples: Examples, settings: Settings) -> bool:
    """Whether the examples are enough for these settings."""
    try:
        with quietly():
            _split(examples, settings)
    except InputError:
        return False
    return True


def raised_to_fit(examples: Examples, settings: Settings, name: str, most: int) -> Settings:
    """Settings that fit, with one of them raised towards `most` as far as they still do."""
    while (least := getattr(settings, name)) < most:
        middle = (least + most + 1) // 2
        if fits(examples, tried := dataclasses.replace(settings, **{name: middle})):
            settings = tried
        else:
            most = middle - 1
    return settings


def _flags_that_fit(examples: Examples, asked: Settings) -> Iterator[str]:
    """For the asked split and for one by class, the flags of the largest episodes that fit."""
    smallest = {"ways": 2} if examples.targets is None else {}
    smallest |= {"shots": 1, "queries": 1}
    is_by_class = asked.split == "class" or not (examples.contexts or examples.parts is not None)
    offered = None
    for by in [asked.split] if is_by_class else [asked.split, "class"]:
        found = dataclasses.replace(asked, split=by, **smallest)  # type: ignore[arg-type]
        if fits(examples, found):
            for name in smallest:
                found = raised_to_fit(examples, found, name, getattr(asked, name))
            if dataclasses.replace(found, split=asked.split) == offered:
                return  # The other split allows nothing more.
            offered = found
            changed = (n for n in ("split", *smallest) if getattr(found, n) != getattr(asked, n))
            yield " ".join(f"--{name}={getattr(found, name)}" for name in changed)


def _split(examples: Examples, s: Settings) -> splits.Split:
    ways = s.ways if examples.targets is None else 1
    if not s.has_copies:  # With them, one photo is enough for a training class.
        require_enough(examples, ways, s.shots, s.queries)
    queries = max(s.queries - augmenting.COPIES * s.has_copies, 1)
    sizes = {"ways": ways, "per_class": s.shots + queries, "seed": s.seed}
    try:
        parts = splits.split(examples, s.split, **sizes)
    except InputError:
        if not s.nocontext or s.split or examples.parts is not None:
            raise
        parts = splits.split(examples, "class", **sizes)
        log.warning("The contexts are too few to split by, so the split is by class.")
    train = augmenting.with_originals(parts.train) if s.has_copies else parts.train
    for name, part in parts._replace(train=train)._asdict().items():
        require_enough(part, ways, s.shots, s.queries if name == "train" else 1, f"The {name} part")
    if s.train_ways and examples.targets is None:
        require_enough(train, s.train_ways, s.shots, s.queries, "The train part")
    return parts
