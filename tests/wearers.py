"""Made-up recordings of people, who each wear their sensor in their own way."""

import numpy as np

import ca_keras as ca

ACTIVITIES = ["cycle", "row", "run", "sit", "stand", "walk"]
QUICK = {"iterations": 10, "validate_every": 10, "validation_episodes": 4, "filters": 8}


def arrays(people=7, segments=10, seed=0):
    """An activity has its level and pace. A person shifts the levels, and some more than others."""
    rng, count = np.random.default_rng(seed), len(ACTIVITIES)
    person, activity, segment = np.indices((people, count, segments)).reshape(3, -1)
    levels = rng.normal(0, 1, (count, 3)) + rng.normal(0, 0.7, (people, 1, 3))
    levels = (levels + rng.normal(0, 0.3, levels.shape))[person, activity, None]
    phases = rng.uniform(0, 7, (len(person), 1, 3))
    waves = np.sin(phases + np.arange(16)[:, None] * (1 + activity % 2)[:, None, None] * np.pi / 4)
    return {
        "signals": (levels + waves + rng.normal(0, 0.3, waves.shape)).astype(np.float32),
        "activity": np.array(ACTIVITIES)[activity],
        "person": np.char.add("p", person.astype(str)),
        "segment": segment,
    }


def examples(**sizes):
    found = arrays(**sizes)
    return ca.Examples.from_arrays(
        found["signals"],
        found["activity"],
        contexts={"person": found["person"]},
        order=found["segment"],
    )


def write_files(folder):
    """The files that docs/people.md names: a study, and a new person's start and later signals."""
    found = arrays(people=8)
    is_new = found["person"] == "p7"
    np.savez(folder / "segments.npz", **{name: array[~is_new] for name, array in found.items()})
    few = is_new & (found["segment"] == 0) & np.isin(found["activity"], ACTIVITIES[:3])
    np.savez(folder / "wearer.npz", signals=found["signals"][few], activity=found["activity"][few])
    np.savez(folder / "today.npz", signals=found["signals"][is_new & (found["segment"] > 5)])
