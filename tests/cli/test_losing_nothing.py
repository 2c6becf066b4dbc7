"""No traceback and no lost work: damaged files, full disks and outputs that name an input."""

import contextlib
import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from ca_keras import files
from ca_keras.cli import main
from tests import helpers

PHOTO = "few/k0/0.png"
EVALUATE = "evaluate --run=maml --episodes=2"
ADAPT = "adapt --run=maml --support=few"
PREDICT = "predict --model=predictor.keras"
SERVE = f"predict --model=export {PHOTO}"
REPORT = "report --run=comparison"
TRAIN = "train --data=photos " + " ".join(helpers.as_flags(helpers.QUICKER))
RUN, RESULT = "maml/run.json", "comparison/comparison.json"
ABOUT, VARIABLES = "export/1/assets.extra/ca_keras.json", "export/1/variables/variables"
NO_ROOM = "The disk at /"


def cut(path):
    return lambda: os.truncate(path, os.path.getsize(path) // 2)


def write(path, text):
    return lambda: Path(path).write_text(text) and None


def remove(path):
    return lambda: os.remove(path)


def enter(path, *keys, value):
    def change(content):
        for key in keys[:-1]:
            content = content[key]
        content[keys[-1]] = value

    return lambda: helpers.rewrite_json(path, change)


def checkpoints(change):
    def rewrite():
        for path in [*Path("maml").glob("checkpoint-*"), "maml/best.npz"]:
            files.write_arrays(path, *change(*files.read_arrays(path)))

    return rewrite


def without(arrays, name):
    return {key: array for key, array in arrays.items() if key != name}


def link(source, name, kind=os.symlink):
    return lambda: kind(os.path.abspath(source), name)


def room_for(size):
    return lambda: helpers.room_for(size)


def refusing(code):
    """Root may write anywhere, so the system's refusal of a new folder is played."""

    def mkdir(path, *_):
        raise OSError(code, os.strerror(code), str(path))

    return lambda: mock.patch("os.mkdir", mkdir)


def slow(*row):
    return pytest.param(*row, marks=pytest.mark.slow)


MISHAPS = [
    # Damaged files.
    (write(RUN, "{}"), EVALUATE, "run.json is damaged"),
    (write(RUN, "[]"), EVALUATE, "run.json is damaged"),
    (write(RUN, "{}"), f"{TRAIN} --run=maml", "run.json is damaged"),
    (cut(RUN), EVALUATE, "run.json is damaged"),
    (enter(RUN, "format_version", value="one"), EVALUATE, "format_version"),
    (enter(RUN, "settings", value={}), EVALUATE, "run.json is damaged"),
    (enter(RUN, "settings", "ways", value="three"), EVALUATE, "settings.ways"),
    (enter(RUN, "settings", "ways", value=None), EVALUATE, "settings.ways"),
    (enter(RUN, "settings", "head", value="odd"), EVALUATE, "run.json is damaged"),
    (enter(RUN, "settings", "odd", value=1), EVALUATE, "run.json is damaged"),
    (enter(RUN, "reading", value=None), f"{ADAPT} --model=m.keras", "reading"),
    (enter(RUN, "learner", value={}), EVALUATE, "learner"),
    (enter(RUN, "learner", "config", "ways", value="3"), EVALUATE, "cannot be loaded"),
    (enter(RUN, "learner", "config", "body", value=5), EVALUATE, "cannot be loaded"),
    (enter(RUN, "plan", value={"within_context": "all"}), "report --run=maml", "plan"),
    (cut("maml/test.npy"), EVALUATE, "test.npy"),
    (cut("maml/test.npz"), EVALUATE, "test.npz"),
    (remove("maml/test.npy"), EVALUATE, "test.npy"),
    (checkpoints(lambda arrays, notes: ({}, notes)), EVALUATE, "Every checkpoint"),
    (checkpoints(lambda arrays, notes: (arrays, {})), EVALUATE, "Every checkpoint"),
    (checkpoints(lambda a, notes: (without(a, "weight/body/0"), notes)), EVALUATE, "lacks"),
    (checkpoints(lambda a, notes: (a | {"weight/body/0": [1.0]}, notes)), EVALUATE, "lacks"),
    (write(RESULT, "{}"), REPORT, "comparison.json is damaged"),
    (cut(RESULT), REPORT, "comparison.json is damaged"),
    (remove(RESULT), REPORT, "not finished"),
    (enter(RESULT, "splits", value=[]), REPORT, "no pairs"),
    (enter(RESULT, "splits", 0, "baseline", value={}), REPORT, "field `score`"),
    (cut(f"{VARIABLES}.data-00000-of-00001"), SERVE, "not a whole export"),
    (cut(f"{VARIABLES}.index"), SERVE, "not a whole export"),
    (cut("export/1/saved_model.pb"), SERVE, "not a whole export"),
    (write(ABOUT, "{}"), SERVE, "ca_keras.json is damaged"),
    (enter(ABOUT, "input_shape", value=16), "verify --model=export", "input_shape"),
    slow(cut(f"{VARIABLES}.data-00000-of-00001"), "verify --model=export", "would not serve"),
    slow(cut("export/1/assets.extra/tf_serving_warmup_requests"), "verify --model=export", "warm"),
    (cut("predictor.keras"), f"{PREDICT} {PHOTO}", "not a whole .keras file"),
    # Nothing to answer.
    (None, f"{PREDICT} absent.png", "1 of 1 inputs cannot be read"),
    (cut(PHOTO), f"{PREDICT} {PHOTO} absent.png", "2 of 2 inputs cannot be read"),
    # An output that names an input.
    (None, f"{PREDICT} {PHOTO} --csv=predictor.keras", "is the input"),
    (None, f"{PREDICT} {PHOTO} --csv=few/../{PHOTO}", "is the input"),
    (None, f"{PREDICT} few --csv={PHOTO}", "part of the input"),
    (write("list.csv", f"path\n{PHOTO}\n"), f"{PREDICT} list.csv --csv=list.csv", "is the input"),
    (write("list.csv", f"path\n{PHOTO}\n"), f"{PREDICT} list.csv --csv={PHOTO}", "is the input"),
    (link("predictor.keras", "a.csv"), f"{PREDICT} {PHOTO} --csv=a.csv", "is the input"),
    (link("predictor.keras", "a.csv", os.link), f"{PREDICT} few --csv=a.csv", "is the input"),
    (None, f"predict --model=catalog {PHOTO} --csv=catalog/catalog.sqlite", "part of the input"),
    (None, f"{SERVE} --csv={ABOUT}", "part of the input"),
    (None, f"{PREDICT} {PHOTO} --csv=maml", "is a folder"),
    (write("maml/backbone.keras", "x"), f"{ADAPT} --model=maml/backbone.keras", "is the input"),
    (None, f"report --run=maml --out={RUN}", "part of the input"),
    (link("maml", "other"), "report --run=maml --out=other/best.npz", "part of the input"),
    (None, f"{REPORT} --out=comparison/seed-0/baseline/test.npy", "part of the input"),
    (None, "export --model=catalog --to=catalog", "is the input"),
    (link("predictor.keras", "to"), "export --model=predictor.keras --to=to", "is the input"),
    (None, f"{TRAIN} --run=catalog", "other files"),
    (None, f"{TRAIN} --run=comparison", "other files"),
    (None, TRAIN.replace("train", "compare", 1) + " --run=catalog", "other files"),
    (None, "demo --out=maml", "other files"),
    # A place that cannot be written.
    (refusing(errno.EROFS), f"{PREDICT} few --csv=a.csv", "a.csv cannot be written: its disk is"),
    (refusing(errno.EACCES), f"{PREDICT} few --csv=a.csv", "a.csv cannot be written: you lack"),
    (refusing(errno.EROFS), f"{ADAPT} --model=m.keras", "m.keras cannot be written"),
    (refusing(errno.EROFS), f"{TRAIN} --run=new", "new cannot be written"),
    (refusing(errno.EACCES), "export --model=predictor.keras --to=new", "new cannot be written"),
    # A full disk.
    (room_for(100), f"{PREDICT} few --csv=answers.csv", NO_ROOM),
    (room_for(1000), f"{ADAPT} --model=predictor.keras", NO_ROOM),
    (room_for(1000), f"{TRAIN} --run=new", NO_ROOM),
    (room_for(60_000), f"{TRAIN} --run=new", NO_ROOM),
    slow(room_for(1000), "export --model=predictor.keras --to=export", NO_ROOM),
    slow(room_for(60_000), "export --model=predictor.keras --to=export", NO_ROOM),
    slow(room_for(1000), REPORT, NO_ROOM),
]


@pytest.fixture
def folder(photos, tmp_path, monkeypatch):
    """One stored file of each kind, some photos, and a few of them."""
    shutil.copytree(helpers.STORED, tmp_path, dirs_exist_ok=True)
    shutil.copytree(photos / "c0", tmp_path / "few")
    (tmp_path / "photos").symlink_to(photos)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("mishap", "line", "cause"), MISHAPS)
def test_a_mishap_is_named_and_loses_nothing(mishap, line, cause, folder, capsys, caplog):
    condition = mishap and mishap()
    before = helpers.contents(folder)
    with condition or contextlib.nullcontext():
        status = main.run(line.split())
    assert status == 1
    assert cause in capsys.readouterr().err + caplog.text
    after = helpers.contents(folder)
    assert {path: after[path] for path in after if "new" not in path.parts} == before


def test_an_earlier_output_may_be_replaced(folder):
    Path("few/answers.csv").write_text("Earlier answers.")
    assert helpers.cli(*PREDICT.split(), "few", "--csv=few/answers.csv")["rows"] == 18


def test_a_missing_or_hollow_best_checkpoint_is_named(folder, caplog):
    files.write_arrays("maml/best.npz", {}, files.read_arrays("maml/best.npz")[1])
    helpers.cli(*ADAPT.split(), "--model=m.keras")
    assert "best.npz is damaged: it lacks weight/" in caplog.text
    os.remove("maml/best.npz")
    helpers.cli(*ADAPT.split(), "--model=m.keras")
    assert "best.npz is missing" in caplog.text
