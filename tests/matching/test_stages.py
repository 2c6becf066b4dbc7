import numpy as np
import pytest

from ca_keras.catalog import assessing
from ca_keras.matching import baselines, fitting, rehearsal
from ca_keras.matching.gallery import Gallery
from ca_keras.matching.recogniser import Recogniser
from tests import helpers


def world(counts, nuisance=0.0, sides=1, noise=0.5, seed=0):
    """A gallery and ten queries per product. A product's sides look nothing alike."""
    rng = np.random.default_rng(seed)
    looks, light = rng.normal(size=(len(counts), sides, 24)), rng.normal(size=(3, 24))

    def photos(labels):
        vectors = looks[labels, rng.integers(sides, size=len(labels))]
        vectors += noise * rng.normal(size=vectors.shape)
        return Gallery(
            np.float32(vectors + nuisance * rng.normal(size=(len(labels), 3)) @ light), labels
        )

    return photos(np.repeat(range(len(counts)), counts)), photos(np.repeat(range(len(counts)), 10))


def answers(gallery, queries, **settings):
    recipe = fitting.Recipe(**settings)
    names = list(map(str, range(len(gallery.counts))))
    recogniser = Recogniser(
        helpers.backbone(), gallery, names, fitting.fit(gallery, recipe), recipe
    )
    return assessing.match_all(recogniser, queries.vectors)


def test_whitening_beats_raw_matching_among_a_thousand_products():
    gallery, queries = world([5] * 1000, nuisance=1.5)
    found = answers(gallery, queries)
    accuracy = np.mean(found["indices"][:, 0] == queries.labels)
    assert found["ranking"].shape == (10_000, 5)
    assert (found["ranking"] == queries.labels[:, None]).any(axis=1).mean() >= accuracy > 0.8
    assert accuracy > np.mean(baselines.match(gallery, queries.vectors) == queries.labels) + 0.1


@pytest.mark.parametrize("full_context", [False, True])
def test_matching_beats_stage_one_where_products_have_several_sides(full_context):
    gallery, queries = world([24] * 20, sides=4, noise=0.3)
    found = answers(gallery, queries, full_context=full_context)
    second, first = (np.mean(found[key][:, 0] == queries.labels) for key in ("indices", "ranking"))
    assert second > first + 0.1


def test_photo_counts_do_not_decide():
    gallery, queries = world([200, 5] * 15, noise=1.3)
    best = answers(gallery, queries)["indices"][:, 0]
    assert np.mean(best == queries.labels) < 0.9
    assert np.mean(best % 2) == pytest.approx(0.5, abs=0.1)


def test_rehearsed_photos_are_never_their_own_support():
    found = rehearsal.rehearse(world([1, 2, 3, 9] * 3)[0], "linear", 5, 0)
    query, support = found.shortlists.query, found.shortlists.support
    assert np.einsum("bd,bkpd->bkp", query, support).max() < 0.99
    assert 0 < np.mean(found.places == rehearsal.STRANGER) < 0.5


def test_the_linear_baseline_learns_what_cosines_miss():
    gallery, queries = world([30] * 10, nuisance=4)
    assert np.mean(baselines.classify(gallery, queries.vectors) == queries.labels) > 0.97


def test_auroc():
    assert assessing.auroc(np.array([1, 3]), np.array([0, 1])) == 0.875
