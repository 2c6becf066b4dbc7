"""Both stages on synthetic embeddings, in worlds where it is known what must help."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from ca_keras.recognition import (
    cross_validation,
    fitting,
    matching_network,
    plain_methods,
    shortlist,
    shortlist_fitting,
    weights,
)
from ca_keras.recognition.domain_shift import DomainShift
from ca_keras.recognition.evidence import Source
from ca_keras.recognition.gallery import Enrolled, Gallery, Names, unit
from ca_keras.recognition.options import Options
from ca_keras.recognition.pipeline import Pipeline
from ca_keras.recognition.tables import variable

WIDTH, PATCHES, BITS = 48, 16, 32


@dataclasses.dataclass
class World:
    """Products with looks and printed patches. A product's faces look nothing alike.

    Stock photos are offset from shop photos, and each product changes its look between the two.
    """

    products: int
    noise: float = 0.5
    nuisance: float = 0.0
    faces: int = 1
    patch_noise: float | None = None
    useful: int = WIDTH

    def __post_init__(self):
        self.rng = rng = np.random.default_rng(0)
        self.looks = rng.normal(size=(self.products, self.faces, WIDTH))
        self.looks[..., self.useful :] = 0
        self.light, self.prints = (
            rng.normal(size=(3, WIDTH)),
            rng.normal(size=(self.products, PATCHES, BITS)),
        )
        self.studio = 2 * rng.normal(size=WIDTH) + 1.2 * rng.normal(size=(self.products, WIDTH))

    def photos(self, labels, stock=False):
        rng, count = self.rng, len(labels)
        vectors = self.looks[labels, rng.integers(self.faces, size=count)]
        vectors += self.noise * rng.normal(size=vectors.shape)
        vectors += self.nuisance * rng.normal(size=(count, 3)) @ self.light
        vectors += np.reshape(stock, (-1, 1)) * self.studio[labels]
        if self.patch_noise is None:
            return np.float32(vectors), np.zeros((count, 0, 0), np.uint8)
        patches = self.prints[labels] + self.patch_noise * rng.normal(size=(count, PATCHES, BITS))
        return np.float32(vectors), np.packbits(patches[:, rng.permutation(PATCHES)] > 0, axis=-1)

    def enrolled(self, shop, stock=0, named=True, unlabelled=0, widths=(), products=None):
        counts = np.broadcast_arrays(stock, shop, np.zeros(products or self.products))[:2]
        cells = np.repeat(np.arange(2 * len(counts[0])), np.stack(counts, axis=1).ravel())
        vectors, patches = self.photos(cells // 2, cells % 2 == 0)
        contexts = np.array(["stock", "shop"] if named else ["", ""], object)[cells % 2]
        loose = self.photos(self.rng.integers(self.products, size=unlabelled))[0]
        return Enrolled(Gallery.of(vectors, cells // 2, widths), patches, contexts, loose)

    def hits(self, enrolled, fit=None, **settings):
        """For ten shop photos of each product, whether each stage has it right."""
        options, truth = Options(**settings), np.repeat(range(self.products), 10)
        vectors = enrolled.gallery.vectors.copy()
        self.fit = fit or fitting.fit(enrolled, options)
        enrolled.gallery.vectors[:] = vectors
        self.pipeline = Pipeline.of(enrolled, self.fit, options)
        self.queries = self.photos(truth)
        self.found = found = self.pipeline.score_all(*self.queries)
        answers = found.indices[:, 0], found.shortlist[:, 0], found.matched
        return [(answer == truth).reshape(-1, 10).mean(axis=1) for answer in answers]


def test_the_equation_is_the_mean_attention_over_real_photos():
    similarity = np.log([[[1, 3, 99], [6, 99, 99]]], dtype="f4")
    logits = matching_network.attend(tf.constant(similarity), tf.constant([[2.0, 1.0]]))
    np.testing.assert_allclose(tf.nn.softmax(logits), [[0.25, 0.75]], rtol=1e-6)


@pytest.mark.slow
def test_whitening_beats_raw_matching_among_a_thousand_products():
    world = World(1000, noise=0.8, nuisance=1.5)
    enrolled = world.enrolled(5)
    accuracy = world.hits(enrolled)[0].mean()
    truth = np.repeat(range(1000), 10)
    assert (world.found.shortlist == truth[:, None]).any(axis=1).mean() >= accuracy > 0.8
    assert (
        accuracy > np.mean(plain_methods.match(enrolled.gallery, world.queries[0]) == truth) + 0.1
    )


@pytest.mark.parametrize("full_context", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_matching_beats_stage_one_where_products_have_several_faces(full_context):
    world = World(40, faces=6, noise=0.6)
    both, first, _ = world.hits(world.enrolled(30), full_context=full_context)
    assert both.mean() > first.mean() + 0.05
    assert np.abs(world.fit["matching_network/f/out/kernel"]).max() > 0


def test_the_network_learns_by_itself_and_serves_products_that_come_later():
    world = World(60, noise=2.2, patch_noise=1.1)
    fit = fitting.fit(world.enrolled(5, products=30), Options())
    start = matching_network.untrained(WIDTH, PATCHES, Options())["patches"].named_variables()
    trained = weights.of_part(fit, "matching_network")
    assert [name for name, value in start.items() if np.array_equal(trained[name], value)] == []
    both, first, alone = (hits[30:].mean() for hits in world.hits(world.enrolled(5), fit))
    assert alone > 0.6  # Chance on a shortlist is 0.2.
    assert both > first + 0.15


@pytest.mark.slow
def test_patches_that_tell_nothing_do_no_harm():
    world = World(40, noise=1.8, patch_noise=1e3)
    both, first, alone = world.hits(world.enrolled(8))
    assert alone.mean() < 0.3
    assert both.mean() > first.mean() - 0.02


def test_each_joined_backbone_gets_the_share_that_it_earns():
    world = World(40, noise=1.0, useful=24)
    enrolled = world.enrolled(8, widths=(24, 24))
    enrolled.gallery.vectors[:] = enrolled.gallery.vectors[:, ::-1]
    fit = shortlist_fitting.fit(enrolled, {}, Options(), np.random.default_rng(0))
    assert fit["metric/shares"][1] > 0.75


def test_photo_counts_do_not_decide():
    world = World(30, noise=2.0)
    world.hits(world.enrolled([200, 5] * 15))
    best = world.found.indices[:, 0]
    assert np.mean(best == np.repeat(range(30), 10)) < 0.9
    assert np.mean(best % 2) == pytest.approx(0.5, abs=0.1)


NEW = np.arange(60) % 3 == 2


@pytest.mark.parametrize(
    ("shop", "stock", "unlabelled", "gain"),
    [
        pytest.param(8 * ~NEW, 1, 0, 0.15, id="old products have both"),
        pytest.param(8 * ~NEW, NEW | (np.arange(60) < 20), 0, 0.15, id="some have both"),
        pytest.param(8 * ~NEW, 1 * NEW, 0, 0.15, id="none has both"),
        pytest.param(0, 1, 100, 0.05, id="only unlabelled shop photos"),
    ],
)
def test_new_products_compete_from_a_stock_photo(shop, stock, unlabelled, gain):
    def accuracies(named):
        world = World(60, noise=0.7)
        world.looks += 1.5  # What all shop photos share, and the studio adds to.
        hits = world.hits(world.enrolled(shop, stock, named, unlabelled * named))[0]
        return hits[NEW].mean(), hits[~NEW].mean()

    (new, old), (plain_new, plain_old) = accuracies(True), accuracies(False)
    assert new > plain_new + gain
    assert old > plain_old - 0.08


def test_a_context_of_one_photo_is_named_and_erases_nothing(caplog):
    caplog.set_level("INFO", "ca_keras")
    world = World(20)
    hits = world.hits(world.enrolled(3, np.arange(20) == 0))[0]
    assert DomainShift.of(world.fit) is None
    assert "not used until they grow: stock" in caplog.text
    assert hits.min() > 0.8


def test_contexts_that_look_alike_get_no_handicap():
    world = World(40)
    world.studio[:] = 0
    hits = world.hits(world.enrolled([4, 0] * 20, [0, 4] * 20))[0]
    assert not DomainShift.of(world.fit).domains.any()
    assert hits.mean() > 0.95


def test_held_out_photos_are_never_their_own_support():
    enrolled, fit = World(12).enrolled([1, 2, 3, 9] * 3), {"metric/shares": np.ones(1)}
    found = cross_validation.held_out(enrolled, fit, Options(), np.random.default_rng(0))
    query, support = found.candidates.query, found.candidates.support
    assert np.einsum("bd,bkpd->bkp", query, support).max() < 0.99
    assert 0 < np.mean(~found.is_known) < 0.5


def test_what_has_no_weight_is_neither_trained_nor_kept_nor_run():
    world = World(30, noise=1.5)
    world.hits(world.enrolled(6))
    assert (world.pipeline.network, weights.of_part(world.fit, "matching_network")) == ({}, {})


@pytest.mark.parametrize("part", ["metric", "matching_network"])
def test_a_part_is_left_out_by_one_argument(part):
    world = World(25, noise=1.8, nuisance=2, patch_noise=1.2)
    whole, rest = (world.hits(world.enrolled(4), without=own)[0].mean() for own in ([], [part]))
    assert whole > rest + 0.05


@pytest.mark.parametrize("photos", [1, 3])
def test_names_count_for_what_they_are_worth(photos):
    def gain(are_true):
        world = World(40, noise=1.8)
        meanings = world.looks[:, 0] if are_true else world.rng.normal(size=(40, WIDTH))
        # As with a real text tower, cosines are small, and the right name's only a little larger.
        vectors = unit(meanings + world.rng.normal(size=meanings.shape)) / 80
        enrolled = world.enrolled(photos)._replace(names=Names(vectors, 0))
        hits = []
        for without in ([], ["names"]):
            world.rng = np.random.default_rng(1)
            hits.append(world.hits(enrolled, without=without)[0].mean())
        return hits[0] - hits[1]

    assert gain(True) > 0.05
    assert gain(False) > -0.015


@pytest.mark.parametrize(("noise", "length"), [(0.5, 5), (3.0, 20)])
def test_the_shortlist_is_as_long_as_its_recall_needs(noise, length):
    enrolled, rng = World(60, noise).enrolled(4), np.random.default_rng(0)
    assert shortlist_fitting.fit(enrolled, {}, Options(), rng)["shortlist/length"] == length


def test_whitening_goes_where_it_loses():
    """Products differ just where their photos vary most, so whitening would raise the noise."""
    world = World(30, noise=0.25, useful=3)
    enrolled = world.enrolled(12)
    enrolled.gallery.vectors[:, 3:] *= 0.3
    fit = shortlist_fitting.fit(enrolled, {}, Options(), np.random.default_rng(0))
    assert fit["metric/shrinkage"] > 1


def test_a_new_source_of_evidence_needs_one_line_and_no_new_format(monkeypatch):
    class NearestPhoto(Source):
        def __init__(self, index):
            super().__init__(index)
            self.photos = variable(index.gallery.vectors.astype("f4"), "all_photos")
            self.owners = index.gallery.products

        def __call__(self, queries):
            cosines = tf.matmul(self.photos, queries.vectors, transpose_b=True)
            return tf.transpose(tf.math.unsorted_segment_max(cosines, self.owners, self.products))

    world = World(30, faces=6, noise=0.6)
    enrolled, plain = world.enrolled(30), {"without": ["matching_network"]}
    before, old_fit = world.hits(enrolled, **plain)[0].mean(), world.fit
    monkeypatch.setitem(shortlist.SOURCES, "nearest_photo", NearestPhoto)
    assert world.hits(enrolled, old_fit, **plain)[0].mean() == pytest.approx(before, abs=0.06)
    assert world.hits(enrolled, **plain)[0].mean() > before + 0.08


def test_the_probe_of_many_contexts_does_not_grow_with_the_photos(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        "ca_keras.context.probing.clearest_contrast", lambda x, *_: sizes.append(len(x)) or 0
    )
    enrolled = World(100).enrolled(100)
    DomainShift.find(enrolled._replace(contexts=np.tile(np.arange(100), 100).astype(str)))
    assert 0 < sizes[0] <= 1800


def test_the_linear_baseline_learns_what_cosines_miss():
    world, truth = World(10, nuisance=4), np.repeat(range(10), 10)
    answers = plain_methods.classify(world.enrolled(30).gallery, world.photos(truth)[0])
    assert np.mean(answers == truth) > 0.97
