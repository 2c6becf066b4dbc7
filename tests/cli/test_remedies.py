"""Every remedy that a message suggests works: each is read from the message, and applied."""

import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.cli import main
from ca_keras.training import building, plan, preparing, presets
from tests import helpers

QUICK = "--network=mlp --iterations=1 --validation_episodes=2 --image_size=8 --execution=graph"
TRAIN = f"train {QUICK} --ways=3 --run=new --nobaselines"
TABLE = "--data=people.csv --target=effort"


def grid(classes, cameras, photos, **columns):
    """Each class from each camera, or without contexts if there is one camera."""
    labels, contexts, _ = np.array(
        list(itertools.product(*map(range, (classes, cameras, photos))))
    ).T
    contexts = contexts if cameras > 1 else None
    return ca.Examples.from_arrays(np.arange(len(labels)), labels, contexts=contexts, **columns)


def can_train(examples, given):
    settings = presets.resolve(examples, given)
    parts = preparing.checked_split(examples, settings)
    episodes = building.training_episodes(settings, parts.train, plan.Plan())
    scored = (building.scored_episodes(settings, part) for part in (parts.val, parts.test))
    return all(len(some.batch(0)["seed"]) for some in (episodes, *scored))


def suggested(message):
    """The flags of each "pass --a=1 --b=2" in a message."""
    return re.findall(r"[Pp]ass((?: --\w+=\w+)+)", message)


SHORTAGES = [
    (grid(6, 4, 4), {"learner": "reptile", "queries": 9}, 2),
    (grid(6, 4, 4), {"shots": 5}, 2),
    (grid(6, 2, 4), {}, 1),
    (grid(20, 2, 4), {}, 1),
    (grid(4, 4, 4), {"ways": 5}, 1),
    (grid(9, 1, 4), {}, 1),
    (grid(15, 1, 3), {"shots": 5, "queries": 5}, 1),
    (grid(7, 1, 2), {"preset": "paper", "ways": 20, "shots": 5}, 1),
    (grid(9, 1, 4, parts=np.repeat(["train", "val", "test"], 12)), {}, 1),
    (grid(6, 1, 8, targets=np.arange(48)), {}, 1),
    (grid(6, 1, 24, targets=np.arange(144), conditions=np.arange(144) % 4), {}, 1),
    (grid(5, 1, 9), {}, 0),
    (grid(20, 1, 1), {}, 0),
]


@pytest.mark.parametrize(("examples", "given", "count"), SHORTAGES)
def test_too_little_data_gets_only_flags_that_fit(examples, given, count):
    with pytest.raises(ca.InputError, match=r"[Aa]dd data\.$") as caught:
        can_train(examples, given)
    options = suggested(str(caught.value))
    assert len(options) == count
    assert "lower" not in str(caught.value).lower()
    for flags in options:
        pairs = (flag[2:].split("=") for flag in flags.split())
        changes = {name: int(value) if value.isdigit() else value for name, value in pairs}
        assert can_train(examples, given | changes)


def test_the_preset_asks_for_no_more_queries_than_the_split_leaves():
    assert presets.resolve(grid(6, 4, 4), {"learner": "reptile"}).queries == 3
    assert can_train(grid(6, 4, 4), {"learner": "reptile"})
    assert presets.resolve(grid(6, 4, 12), {"learner": "reptile"}).queries == 9


def adding(flags):
    return lambda line, _: [f"{line} {flags}"]


def dropping(*flags):
    return lambda line, _: [line.replace(f" {flag}", "") for flag in flags]


def as_suggested(line, message):
    return [line + flags for flags in suggested(message)]


def first(command, change=lambda line: line):
    return lambda line, _: [command, change(line)]


# A command that fails, the words of its remedy, and the commands that apply them.
REMEDIES = [
    (f"{TRAIN} --data=photos --run=photos", "Choose a new folder", adding("--run=new")),
    (f"{TRAIN} --data=photos --run=maml", "choose another --run", adding("--run=new")),
    (f"{TRAIN} --data=photos/c0", "Add data", adding("--data=photos")),
    (f"{TRAIN} --data=photos --ways=9", "Pass --ways", as_suggested),
    (
        f"{TRAIN} --data=photos --outer_rate=1e30 --iterations=4",
        "another --run, with a lower",
        adding("--run=next --outer_rate=0.01"),
    ),
    (
        f"{TRAIN} --data=photos --nocontext --context_weight=1",
        "Drop it or --nocontext",
        lambda line, _: [
            line.replace("--nocontext", ""),
            f"{TRAIN} --data=photos --run=b --nocontext",
        ],
    ),
    (f"{TRAIN} {TABLE}", "with --context", adding("--context=person")),
    (f"{TRAIN} {TABLE} --context=person --augment=shift", "--augment empty", adding("--augment=")),
    (
        f"compare {QUICK} --ways=3 --data=photos --seeds=1 --episodes=2 --run=maml",
        "Choose a new folder",
        adding("--run=new"),
    ),
    ("evaluate --run=maml --episodes=2 --ways=4", "pass --ways", as_suggested),
    ("evaluate --run=maml --episodes=2 --shots=4", "pass --shots", as_suggested),
    (
        "evaluate --run=maml --episodes=2 --data=photos --ways=4 --within_context",
        "Drop --within_context, or pass",
        lambda *both: dropping("--within_context")(*both) + as_suggested(*both),
    ),
    (
        "predict --model=maml photos/c0",
        "make a predictor with adapt",
        first(
            "adapt --run=maml --support=photos/c0 --model=maml.keras",
            lambda line: line.replace("maml", "maml.keras"),
        ),
    ),
    (
        "predict --model=predictor.keras photos/c0 --csv=predictor.keras",
        "another name",
        adding("--csv=answers.csv"),
    ),
    ("export --model=predictor.keras --to=export/1", "the folder above", adding("--to=export")),
    ("export --model=predictor.keras --to=people.csv", "Give --to a folder", adding("--to=new")),
    ("export --model=export --to=new", "Pass a .keras", adding("--model=predictor.keras")),
    ("verify --model=new", "Run export first", first("export --model=predictor.keras --to=new")),
    (
        "predict --model=broken photos/c0",
        "Export the model again",
        first("export --model=predictor.keras --to=broken"),
    ),
]


@pytest.fixture
def folder(photos, table, tmp_path, monkeypatch):
    shutil.copytree(helpers.STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    shutil.copytree("export", "broken", ignore=shutil.ignore_patterns("*.index"))
    shutil.copytree(photos, "photos")
    shutil.copy(table, "people.csv")


@pytest.mark.slow
@pytest.mark.parametrize(("line", "words", "remedy"), REMEDIES, ids=[row[1] for row in REMEDIES])
def test_a_remedy_works(line, words, remedy, folder, capsys):
    assert main.run(line.split()) == 1
    message = capsys.readouterr().err
    assert words in message
    commands = remedy(line, message)
    assert commands
    for number, command in enumerate(commands):
        # Each of several options for training needs a folder of its own.
        own = command.replace("--run=new", f"--run=new{number or ''}")
        assert main.run(own.split()) == 0, capsys.readouterr().err


@pytest.mark.slow
def test_the_same_command_goes_on_once_there_is_room_or_after_damage(folder, capsys):
    compare = f"compare {QUICK} --ways=3 --data=photos --seeds=1 --episodes=2 --run=new".split()
    with helpers.room_for(60_000):
        assert main.run(compare) == 1
    assert "run the same command again" in capsys.readouterr().err
    found = helpers.cli(*compare)
    Path("new/comparison.json").write_text("{}")
    assert main.run(["report", "--run=new"]) == 1
    assert "Run the same compare command again" in capsys.readouterr().err
    assert helpers.cli(*compare) == found


def test_a_refused_augmentation_leaves_no_run_in_the_way(tmp_path):
    plain = helpers.patterns()
    wide = plain.with_inputs(plain.store[:, :8])
    with pytest.raises(ca.InputError, match="Drop 'turns'"):
        helpers.train(wide, tmp_path, ways=3, augment=["turns"])
    assert not list(tmp_path.iterdir())
    assert can_train(wide, {"ways": 3})
