"""The product recogniser on real photos: from stock photos, from five photos, and from all.

Each result is recorded as it comes, and the same command again goes on with the rest.
"""

import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols

DEFAULT = "siglip2-base+dinov2-small"
METHODS = "accuracy", "first_stage", "second_stage", "baseline_matching", "shortlist_recall"
RESAMPLES = 2000

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds grocery, grozi, covers and office.", required=True)
flags.DEFINE_list("backbone", [DEFAULT], "The frozen networks to try, in turn.")
flags.DEFINE_list("protocols", [*protocols.TESTS, "grocery_five"], "Which to run.")
flags.DEFINE_integer("draws", 5, "Draws of the new products' five photos.")
flags.DEFINE_bool("ablation", True, "Also builds without contexts, without copies, and with names.")
flags.DEFINE_string("head", "auto", "Stage one.")
flags.DEFINE_string("record", "products", "The name of the record.")

backbone_named = functools.lru_cache(1)(ca.load_backbone)


def scored(
    protocol: protocols.Protocol, backbone: str, contexts: bool = True, **options: Any
) -> dict[str, Any]:
    """Builds the protocol's catalogue, and evaluates it."""
    unlabelled = [photo.path for photo in protocol.unlabelled or ()]
    with tempfile.TemporaryDirectory() as scratch:
        catalog = ca.Catalog.build(
            protocols.examples(protocol.enrolled) if protocol.enrolled else None,
            scratch,
            backbone=backbone_named(backbone),
            unlabelled=unlabelled if unlabelled and contexts else None,
            nocontext=not contexts,
            head=FLAGS.head,
            **options,
        )
        found = catalog.evaluate(protocols.examples(protocol.queries))
        return {**found, **catalog.weights(), "products": len(catalog.products())}


def resampled(found: dict[str, Any], method: str, groups: bool) -> dict[str, np.ndarray]:
    """Each group's accuracy: first as measured, then with the products drawn anew many times.

    Photos of one product succeed or fail together, so products are the unit of the intervals.
    """
    products = found["by_product"]
    right, photos = np.array([(own[method], own["photos"]) for own in products.values()]).T
    draws = np.random.default_rng(0).multinomial(
        len(right), [1 / len(right)] * len(right), RESAMPLES
    )
    weights = np.vstack([np.ones(len(right)), draws]) * photos
    is_new = np.array([protocols.is_new(int(name)) for name in products])
    masks = {"new": is_new, "old": ~is_new} if groups else {"all": is_new | True}
    scores = {name: weights * mask @ right / (weights @ mask) for name, mask in masks.items()}
    if groups:
        scores["harmonic"] = 2 * scores["new"] * scores["old"] / (scores["new"] + scores["old"])
    return scores


def compared(
    protocol: protocols.Protocol, backbone: str, names: dict[str, str] | None
) -> dict[str, Any]:
    """Every method's figures, and the paired gains of stage two, of contexts and of any names."""
    found = scored(protocol, backbone, names=None if protocol.enrolled else names)
    scores = {method: resampled(found, method, protocol.groups) for method in METHODS}
    gains = {"second_stage_gain": "first_stage"}
    has_contexts = protocol.unlabelled or len({photo.context for photo in protocol.enrolled}) > 1
    if FLAGS.ablation and has_contexts:
        plain = scored(protocol, backbone, False)
        scores["no_context"] = resampled(plain, "accuracy", protocol.groups)
        gains["context_gain"] = "no_context"
    if FLAGS.ablation and len(protocol.enrolled) == found["products"]:
        plain = scored(protocol, backbone, without=["copies"])
        scores["no_copies"] = resampled(plain, "accuracy", protocol.groups)
        gains["copies_gain"] = "no_copies"
    for name, rival in gains.items():
        scores[name] = {
            group: own - scores[rival][group] for group, own in scores["accuracy"].items()
        }
    weights = {part: found[part] for part in ("shortlist", "fusion")}
    if FLAGS.ablation and names and protocol.enrolled:
        named = scored(protocol, backbone, names=names)
        weights["names"] = named["shortlist"]["names"]
        scores["named"] = resampled(named, "accuracy", protocol.groups)
        scores["names_gain"] = {
            g: own - scores["accuracy"][g] for g, own in scores["named"].items()
        }
    return {
        "photos": found["photos"],
        "products": found["products"],
        "weights": weights,
        **{
            name: {group: spelled(own[0], 1.96 * own[1:].std()) for group, own in groups.items()}
            for name, groups in scores.items()
        },
        "by_context": {
            n: [own["accuracy"], own["photos"]] for n, own in found["by_context"].items()
        },
    }


def from_five_photos(data: Path, backbone: str) -> dict[str, Any]:
    """The Ocado post's protocol: new products join a fitted catalogue, and compete alone."""
    train, test = (protocols.grocery(data, name) for name in ("train", "test"))
    asked, draws = protocols.examples(protocols.new(test)), []
    with tempfile.TemporaryDirectory() as scratch:
        base = protocols.examples(protocols.old(train))
        catalog = ca.Catalog.build(base, scratch, backbone=backbone_named(backbone))
        weights = catalog.weights()
        for rng in map(np.random.default_rng, range(FLAGS.draws)):
            groups = protocols.by_product(protocols.new(train))
            five = [own[row] for own in groups for row in rng.choice(len(own), 5, replace=False)]
            catalog.remove(*catalog.products())
            catalog.add(protocols.examples(five))
            found = catalog.evaluate(asked)
            draws.append({**found, "second_stage_gain": found["accuracy"] - found["first_stage"]})
    columns = {name: [draw[name] for draw in draws] for name in (*METHODS, "second_stage_gain")}
    figures = {n: {"all": spelled(np.mean(v), ca.interval(v) or 0)} for n, v in columns.items()}
    return {"photos": draws[0]["photos"], "draws": len(draws), "weights": weights, **figures}


def spelled(mean: Any, half: Any) -> list[float]:
    """A figure, and half its 95% interval."""
    return [round(float(mean), 4), round(float(half), 4)]


def main(_: list[str]) -> None:
    data, known = Path(FLAGS.data), protocols.TESTS | protocols.VALIDATIONS
    if (data / "classes.csv").exists():  # The grocery folder itself.
        data = data.resolve().parent
    for backbone in FLAGS.backbone:
        for name in FLAGS.protocols:
            if (key := f"{name}, {backbone}") in recording.read(FLAGS.record):
                continue
            if name == "grocery_five":
                recording.record(FLAGS.record, key, from_five_photos(data, backbone))
            else:
                names = protocols.grocery_names(data) if name.startswith("grocery") else None
                recording.record(FLAGS.record, key, compared(known[name](data), backbone, names))


if __name__ == "__main__":
    app.run(main)
