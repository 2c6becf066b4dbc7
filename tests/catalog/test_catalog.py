import contextlib
import shutil
import sqlite3

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.catalog import database
from tests import helpers


def renamed(examples, prefix):
    names = [prefix + examples.class_names[label] for label in examples.labels]
    return ca.Examples.from_arrays(examples.store[examples.rows], names)


def embeddings(catalog):
    with database.opened(catalog.path) as stored:
        gallery, labels = stored.enrolled().gallery, stored.products.ids()
    return dict(zip(labels, np.split(gallery.vectors, gallery.starts[1:]), strict=True))


def test_an_answer_is_probabilities_over_distinct_products(catalog, photos):
    for row in ca.predict(catalog, photos / "c2" / "k7", top_k=8):
        assert (row["labels"][0], row["known"]) == ("c2/k7", True)
        assert len(set(row["labels"])) == 8
        assert row["scores"] == sorted(row["scores"], reverse=True)
        assert sum(row["scores"][:5]) == pytest.approx(1, abs=1e-5)


def test_strangers_are_unknown(catalog):
    assert np.mean([row["known"] for row in ca.predict(catalog, helpers.patterns(seed=5))]) < 0.15


def test_a_new_product_needs_five_photos_and_changes_no_other(own):
    before, new = embeddings(own), renamed(helpers.patterns(1, 10, seed=7), "new ")
    for _ in range(2):
        own.add(new.take(np.arange(5)))
    after = embeddings(own)
    assert len(after.pop("new c0/k0")) == 5
    helpers.assert_same(after, before)
    assert {row["labels"][0] for row in ca.predict(own, new.take(np.arange(5, 10)))} == {
        "new c0/k0"
    }


def test_removing_is_all_or_nothing(own, photos, tmp_path):
    before = own.products()
    with pytest.raises(ca.InputError, match="no product 'absent'"):
        own.remove("c0/k0", "absent")
    assert own.products() == before
    moved = shutil.copy(photos / "c0" / "k1" / "6.png", tmp_path / "moved.png")
    own.remove("c0/k0", photos=[moved, own.photos("c0/k2")[0]])
    assert list(own.products().values())[:3] == [5, 5, 6]
    assert "c0/k0" not in ca.predict(own, photos / "c0" / "k0", top_k=50)[0]["labels"]


def test_random_edits_match_a_plain_model(own):
    rng, pool = np.random.default_rng(0), renamed(helpers.patterns(6, 4, seed=3), "x")
    fixed, rows = own.products(), set()
    for _ in range(25):
        present = sorted({pool.labels[row] for row in rows})
        if present and rng.random() < 0.4:
            label = rng.choice(present)
            own.remove(pool.class_names[label])
            rows = {row for row in rows if pool.labels[row] != label}
        else:
            chosen = rng.choice(len(pool), 3, replace=False)
            own.add(pool.take(chosen))
            rows |= set(chosen)
        counts = np.bincount(pool.labels[list(rows)])
        added = {pool.class_names[label]: count for label, count in enumerate(counts) if count}
        assert ca.Catalog(own.path).products() == fixed | added


def test_it_grows_from_one_photo_and_shrinks_to_none(tmp_path):
    examples = helpers.patterns(4, 2)
    catalog = ca.Catalog.build(examples.take(np.array([0])), tmp_path, backbone=helpers.backbone())
    (row,) = ca.predict(catalog, examples.store[:1])
    assert (row["labels"], row["scores"], row["known"]) == (["c0/k0"], [1], True)
    for first in (2, 4, 6):
        catalog.add(examples.take(np.array([first])))
        seen = examples.take(np.arange(first + 2))
        assert [r["labels"][0] for r in ca.predict(catalog, seen)] == list(
            np.repeat(seen.class_names, 2)
        )
    catalog.remove(*catalog.products())
    with pytest.raises(ca.InputError, match="empty"):
        ca.predict(catalog, examples)


@pytest.mark.slow
def test_a_killed_edit_and_two_writers_lose_nothing(own):
    before = own.products()
    code = """if True:
        import os, sys
        from tests.helpers import ca, patterns
        from ca_keras.catalog import database
        catalog, name = ca.Catalog(sys.argv[1]), sys.argv[2]
        for index, pixels in enumerate(patterns(8, 1).store):
            catalog.add(ca.Examples.from_arrays(pixels[None], [f"{name}{index}"]))
        with database.editing(catalog.path, "test") as stored:
            stored._sql.execute("PRAGMA cache_size = 1")
            stored._sql.execute("UPDATE photos SET product = -id, embedding = zeroblob(50000)")
            os.kill(os.getpid(), 9)
    """
    for writer in [helpers.python("-c", code, own.path, name) for name in "ab"]:
        errors = writer.communicate()[1]
        assert writer.returncode == -9, errors
    assert own.products() == before | {f"{name}{index}": 1 for name in "ab" for index in range(8)}


def test_evaluation_and_its_page(tmp_path):
    examples = renamed(helpers.patterns(9, 12, noise=220), "<script>")
    enrolled = examples.take((examples.rows % 12 < 2) & (examples.labels < 8))
    catalog = ca.Catalog.build(enrolled, tmp_path / "catalog", backbone=helpers.backbone())
    found = catalog.evaluate(examples.take(examples.rows % 12 >= 2), report=tmp_path / "page.html")
    assert (found["photos"], found["strangers"]["photos"]) == (80, 10)
    assert 1 / 8 < found["accuracy"] < found["shortlist_recall"]
    assert min(found["baseline_classifier"], found["baseline_embeddings"]) > 1 / 8
    assert 0.05 < found["ci95"] < 0.13
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "data:image/jpeg" in page


def test_building_never_overwrites(own, photos):
    with pytest.raises(ca.InputError, match="a catalogue already"):
        ca.Catalog.build(ca.read_examples(photos), own.path, backbone=helpers.backbone())


def test_a_newer_or_damaged_catalogue_is_refused(own):
    with contextlib.closing(sqlite3.connect(own.path / database.FILE)) as sql:
        sql.execute("PRAGMA user_version = 99")
    with pytest.raises(ca.InputError, match="format version 99"):
        ca.Catalog(own.path)
    (own.path / database.FILE).write_text("junk" * 100)
    with pytest.raises(ca.InputError, match="not a database"):
        ca.Catalog(own.path)
