"""Everything that decides a run's result. The command line's flags are made from these fields."""

import dataclasses
from typing import Any

from ca_keras import choices
from ca_keras.episodes import augmentation
from ca_keras.errors import InputError, require_at_least, require_choice


def _setting(default: Any, text: str, *, least: float | None = None, among: Any = None) -> Any:
    return dataclasses.field(
        default=default, metadata={"help": text, "least": least, "among": among}
    )


@dataclasses.dataclass(frozen=True)
class Settings:
    """A run's settings. `train` takes them as keywords, and a preset fills in the rest."""

    preset: str = _setting(
        "default", "Settings that fit two cores, or the paper's.", among=("default", "paper")
    )
    learner: str = _setting(
        "maml",
        "The algorithm. By default maml, but prototypes for signals and where a task is a context.",
        among=("maml", "maml++", "reptile", "prototypes"),
    )
    seed: int = _setting(0, "Picks the split, the initial weights and the episodes.", least=0)
    split: str | None = _setting(
        None,
        "What validation and test data do not share with training. By default the data's own "
        "split, else by context where there are contexts.",
        among=("context", "class"),
    )

    ways: int = _setting(5, "Classes in an episode.", least=1)
    shots: int = _setting(1, "Support examples per class.", least=1)
    queries: int = _setting(3, "Query examples per class.", least=1)
    meta_batch: int = _setting(4, "Episodes in an iteration.", least=1)
    iterations: int = _setting(2000, "Outer steps.", least=1)
    augment: tuple[str, ...] = _setting(
        (),
        "Random changes to training images. A backbone embeds a few changed copies of each class.",
        among=augmentation.NAMES,
    )

    inner_steps: int = _setting(1, "Steps on each training task.", least=1)
    test_steps: int | None = _setting(None, "Steps when adapting. By default inner_steps.", least=1)
    inner_rate: float = _setting(0.01, "The learning rate of those steps.", least=0)
    inner_batch: int = _setting(10, "Examples in each of Reptile's steps.", least=1)
    first_order: bool = _setting(False, "Leaves out MAML's second derivatives.")
    outer_rate: float = _setting(3e-3, "Adam's outer rate, or Reptile's outer step.", least=0)
    schedule: str = _setting(
        "cosine", "How the outer rate falls.", among=("constant", "cosine", "linear")
    )

    backbone: str | None = _setting(
        None,
        f"Learns over the cached features of a frozen network: {choices.BACKBONE_HELP}",
    )
    network: str = _setting(
        "conv4",
        "The body. Conv-4 halves by stride, or by max-pooling. strokes suits small drawings.",
        among=choices.NETWORKS,
    )
    filters: int = _setting(64, "The body's width.", least=1)
    head: str = _setting(
        "prototype",
        "A head that starts from class means and takes any number of classes, or the papers'.",
        among=("prototype", "fixed"),
    )
    image_size: int = _setting(32, "The side to which image files are resized.", least=4)
    channels: int = _setting(3, "1 for grey, or 3 for colour.", among=(1, 3))

    nocontext: bool = _setting(False, "Trains without context labels. They still guide the split.")
    within_context: float | None = _setting(
        None,
        "The share of training episodes that are drawn within one context. By default 1 if the "
        "context is found to be a shortcut, and otherwise 0.",
        least=0,
    )
    swap_context: float | None = _setting(
        None,
        "The share of training episodes whose examples each get the look of a random context. By "
        "default half of within_context for images that give the context away, and otherwise 0.",
        least=0,
    )
    context_weight: float = _setting(0.0, "The adversary's weight, λ. 0 turns it off.", least=0)
    context_steps: int = _setting(3, "The adversary's steps in each iteration.", least=1)
    context_batch: int = _setting(32, "Examples in each of the adversary's steps.", least=1)

    validate_every: int = _setting(250, "Iterations between validations.", least=1)
    validation_episodes: int = _setting(200, "Fixed episodes in each validation.", least=1)
    execution: str = _setting(
        "auto",
        "How tasks are compiled. graph starts soonest, as it leaves XLA out.",
        among=choices.EXECUTIONS,
    )
    task: str = _setting(
        "classes",
        "What is new in a task. By default the context, such as a person, where the same classes "
        "occur in every context, and otherwise the classes.",
        among=("classes", "context"),
    )

    erase_context: bool | None = _setting(
        None,
        "Removes from the features all that a linear model could read the contexts from. By "
        "default on for a backbone's features and for table rows, if the labels show a shortcut.",
    )
    across_contexts: bool = _setting(
        False, "Validates and tests with support from one context and queries from the others."
    )
    train_ways: int | None = _setting(
        None,
        "Classes in a training episode, by default --ways. More of them teach finer differences.",
        least=2,
    )

    @property
    def is_over_features(self) -> bool:
        """Whether the inputs are features already, which training only refines."""
        return bool(self.backbone) or self.network == "linear"

    @property
    def has_copies(self) -> bool:
        """Whether augmented copies join the training part, since episodes hold only features."""
        return bool(self.backbone and self.augment)

    @property
    def augment_in_episodes(self) -> tuple[str, ...]:
        """The changes that are drawn anew for each episode."""
        return () if self.backbone else self.augment

    @property
    def ways_in_training(self) -> int:
        """The classes in a training episode."""
        return self.train_ways or self.ways

    def __post_init__(self) -> None:
        object.__setattr__(self, "augment", tuple(self.augment))
        object.__setattr__(self, "backbone", self.backbone and str(self.backbone))
        for field in dataclasses.fields(self):
            value, rules = getattr(self, field.name), field.metadata
            if value is None:
                continue
            if rules["least"] is not None:
                require_at_least(rules["least"], **{field.name: value})
            if rules["among"] is not None:
                for choice in value if isinstance(value, tuple) else [value]:
                    require_choice(field.name, choice, rules["among"])
        if self.train_ways == self.ways:
            object.__setattr__(self, "train_ways", None)
        if self.head == "fixed" and self.train_ways:
            raise InputError("A fixed head has --ways classes. Drop it, or --train_ways.")
        if self.backbone and (tied := set(self.augment) & set(augmentation.OF_EPISODES)):
            raise InputError(
                f"Over a backbone, photos are changed one by one, which {min(tied)} cannot do. "
                "Take it out of --augment. tilt and light come nearest."
            )
        for name in ("within_context", "swap_context"):
            if ((share := getattr(self, name)) or 0) > 1:
                raise InputError(f"{name} is a share from 0 to 1, not {share}.")
