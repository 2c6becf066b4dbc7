"""Edits that need neither photos nor a network, and taking any edit back."""

import contextlib
import itertools
import json
import shutil
import sqlite3

import numpy as np
import pytest
from PIL import Image

import ca_keras as ca
from ca_keras.catalog import database, history, refitting, schema
from ca_keras.cli import main
from tests import helpers
from tests.catalog import calibrations
from tests.helpers import cli

ASKED = helpers.patterns(6, 1, noise=120)


def rows_of(catalog):
    """All that the catalogue keeps, but its count of edits."""
    with contextlib.closing(sqlite3.connect(catalog.path / database.FILE)) as sql:
        return {t: sql.execute(f"SELECT * FROM {t} ORDER BY 1").fetchall() for t in schema.TABLES}


def test_rename_merge_and_move(own):
    own.add(details={"c0/k0": {"price": "1", "shelf": "A"}, "c0/k1": {"price": "2"}})
    flag, photo = f"--catalog={own.path}", own.photos("c0/k2")[0]
    assert cli("catalog", "rename", flag, "c0/k0", "tea")["products"] == 18
    (row,) = ca.predict(own, helpers.patterns(1, 1, noise=30))
    assert (row["labels"][0], row["details"]) == ("tea", {"price": "1", "shelf": "A"})
    assert cli("catalog", "rename", flag, "--merge", "tea", "c0/k1")["products"] == 17
    assert own.details() == {"c0/k1": {"price": "2", "shelf": "A"}}
    assert cli("catalog", "move", flag, f"--photo={photo}", "c0/k1")["products"] == 17
    assert [own.products()[name] for name in ("c0/k1", "c0/k2")] == [13, 5]
    assert photo in own.photos("c0/k1")
    assert cli("catalog", "undo", flag)["undone"] == f"move {photo} to c0/k1"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda c: c.rename("absent", "tea"), "no product 'absent'"),
        (lambda c: c.rename("c0/k0", "c0/k1"), "add --merge"),
        (lambda c: c.rename("c0/k0", "tea", merge=True), "no product 'tea'"),
        (lambda c: c.rename("c0/k0", "c0/k0", merge=True), "that name already"),
        (lambda c: c.rename("c0/k0", " "), "cannot be empty"),
        (lambda c: c.move([c.photos("c0/k0")[0], "absent.png"], "c0/k1"), "no photo absent.png"),
        (lambda c: c.move(c.photos("c0/k0")[0], "c0/k0"), "already"),
        (lambda c: c.move([], "c0/k0"), "--photo"),
        (lambda c: c.add(details={"absent": {"price": 1}}), "no enrolled product"),
        (lambda c: c.undo(), "no edit to undo"),
    ],
)
def test_a_refused_edit_changes_nothing(own, edit, cause):
    before = helpers.contents(own.path)
    with pytest.raises(ca.InputError, match=cause):
        edit(own)
    assert helpers.contents(own.path) == before


def test_undo_brings_back_every_row_and_every_answer(own):
    answers, photo = ca.predict(own, ASKED), own.photos("c1/k3")[0]
    newer = helpers.patterns(40, 1, seed=4)
    edits = [
        lambda: own.add(ca.Examples.from_arrays([photo], ["c1/k4"]), details={"c1/k3": {"a": 1}}),
        lambda: own.calibrate(helpers.patterns(18, 3, noise=30), 0.8),
        lambda: own.rename("c1/k3", "c1/k4", merge=True),  # Both have the photo.
        lambda: own.move(own.photos("c0/k0")[:2], "new"),
        lambda: own.remove("c5/k17", photos=[own.photos("c0/k1")[0]]),
        lambda: own.add(ca.Examples.from_arrays(newer.store, newer.labels)),  # It refits too.
    ]
    states = []
    for edit in edits:
        states.append(rows_of(own))
        edit()
        assert rows_of(own) != states[-1]
    assert rows_of(own)["fit"] != states[-1]["fit"]
    for state in reversed(states):
        own.undo()
        assert rows_of(own) == state
    assert ca.predict(own, ASKED) == answers


def test_only_the_last_edits_are_remembered(own):
    names = ["c0/k0", *map(str, range(history.MOST_EDITS + 2))]
    for old, new in itertools.pairwise(names):
        own.rename(old, new)
    for _ in range(history.MOST_EDITS):
        own.undo()
    with pytest.raises(ca.InputError, match="no edit"):
        own.undo()
    assert "1" in own.products()


@pytest.mark.parametrize("version", ["v1", "v3"])
def test_an_earlier_version_is_upgraded_by_an_edit_that_can_be_undone(version, tmp_path):
    old = ca.Catalog(shutil.copytree(helpers.STORED.parent / version / "catalog", tmp_path / "old"))
    contents, before = helpers.contents(old.path), ca.predict(old, ASKED)
    assert (old.details() == {}) == (old.calibration() is None) == (version == "v1")
    assert helpers.contents(old.path) == contents
    old.rename(*list(old.products())[:2], merge=True)
    old.undo()
    assert ca.predict(old, ASKED) == before


def test_a_stored_catalogue_keeps_its_calibration_details_and_history(tmp_path):
    folder = shutil.copytree(helpers.STORED.parent / "v3", tmp_path / "v3")
    calibration, expected = json.loads((folder / "decisions.json").read_text())
    old = ca.Catalog(folder / "catalog")
    calibration |= dict.fromkeys(["recall", "mean_choices", "retaken", "stranger_share"])
    calibration["curve"] = []
    assert old.calibration() == calibration
    for row, then in zip(ca.predict(old, helpers.patterns(2, 1, noise=90)), expected, strict=True):
        assert row.pop("calibrated")
        decision, choices = row.pop("decision"), row.pop("choices")
        assert (decision, choices[0]) == ("choose", then["labels"][0])
        assert len(row.pop("choice_details")) == len(choices)
        assert row == {key: pytest.approx(value, abs=1e-3) for key, value in then.items()}
    assert old.undo() == "rename 1 to tea"
    assert (old.details(), old.calibration()) == ({"1": {"barcode": "0012"}}, calibration)
    with database.opened(old.path) as stored:
        assert refitting.reason_to_refit(stored) is None
    old.remove("2")  # It kept no photos to calibrate with again.
    assert old.calibration()["outdated"]
    assert not ca.predict(old, ASKED)[0]["calibrated"]
    assert [old.undo(), old.undo(), old.calibration()] == ["remove 2", "calibrate", None]


def test_a_stored_catalogue_of_version_4_keeps_its_names_and_its_held_back_photos(tmp_path):
    folder = shutil.copytree(helpers.STORED.parent / "v4", tmp_path / "v4")
    calibration, _ = json.loads((folder / "decisions.json").read_text())
    old = ca.Catalog(folder / "catalog")
    assert (old.calibration(), old.names()) == (calibration, {"tea": "Green tea"})
    assert old.undo() == "rename 1 to tea"
    calibrations.assert_alike(old.calibrate(), calibration)


def test_editing_needs_no_tensorflow_and_no_backbone(own):
    (own.path / database.BACKBONE).unlink()
    code = """if True:
        import sys
        from ca_keras.cli import main
        move = f"move --photo={sys.argv[2]} tea"
        for line in "rename c0/k0 tea", move, "remove tea", "undo", "list":
            name, *rest = line.split()
            assert main.run(["catalog", name, f"--catalog={sys.argv[1]}", *rest]) == 0
        for name in main.COMMANDS:
            assert main.run([*name.split(), "--help"]) == 0
        assert main.run(["train", "--ways=five"]) == 2
        assert main.run(["--help"]) == 0
        assert not {"tensorflow", "keras"} & sys.modules.keys()
    """
    assert "tea (7)" in helpers.finish(helpers.python("-c", code, own.path, own.photos("c0/k1")[0]))


# Kills itself at some step of SQLite's, with so small a cache that the file is half written.
KILLED = """if True:
    import contextlib, os, sqlite3, sys
    from ca_keras.catalog.editor import Editor
    catalog, connect = Editor(sys.argv[1]), sqlite3.connect

    def rows():
        with contextlib.closing(connect(catalog.path / "catalog.sqlite")) as sql:
            return list(sql.iterdump())

    def dying(*arguments, **options):
        sql = connect(*arguments, **options)
        sql.execute("PRAGMA cache_size = 1")
        sql.set_progress_handler(lambda: next(steps, None) is None and os.kill(os.getpid(), 9), 90)
        return sql

    for edit in (
        lambda: catalog.rename("c0/k0", "c0/k1", merge=True),
        lambda: catalog.move(sys.argv[2:], "new"),
        lambda: catalog.remove("c0/k1"),
        catalog.undo,
    ):
        before = rows()
        for allowed in range(1000):
            if not (child := os.fork()):
                sqlite3.connect, steps = dying, iter(range(allowed))
                edit()
                os._exit(0)
            if (status := os.waitpid(child, 0)[1]) != 9:
                break
            if rows() != before:  # It died while committing, which is the last step.
                status = 0
                break
        assert status == 0 and rows() != before
        print(allowed)
"""


def test_a_kill_at_any_step_of_an_edit_leaves_it_whole_or_undone(own):
    before = own.products()
    kills = helpers.finish(helpers.python("-c", KILLED, own.path, *own.photos("c0/k2")[:3]))
    assert min(map(int, kills.split())) > 5
    assert [own.products().get(name) for name in ("c0/k0", "c0/k1", "new")] == [None, 12, 3]
    own.undo()
    own.undo()
    assert own.products() == before


def test_two_editors_take_turns(own):
    code = """if True:
        import sys
        from ca_keras.catalog.editor import Editor
        catalog = Editor(sys.argv[1])
        for product in sys.argv[2:]:
            for photo in catalog.photos(product)[1:]:
                catalog.move(photo, "pool")
    """
    names = list(own.products())
    for editor in [
        helpers.python("-c", code, own.path, *half) for half in np.split(np.array(names), 2)
    ]:
        helpers.finish(editor)
    assert own.products() == {**dict.fromkeys(names, 1), "pool": 90}


def test_an_evaluation_page_never_replaces_its_manifest(own, tmp_path):
    manifest, text = tmp_path / "asked.csv", "path,label\nnew.png,c0/k0\n"
    manifest.write_text(text)
    Image.fromarray(ASKED.store[0]).save(tmp_path / "new.png")
    flags = f"--catalog={own.path}", f"--data={manifest}", f"--report={manifest}"
    assert main.run(["catalog", "evaluate", *flags]) == 1
    assert manifest.read_text() == text
