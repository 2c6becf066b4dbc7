"""The audit: what to mend in a catalogue, and the page that shows it with its remedies."""

import collections
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ca_keras import files, pages
from ca_keras.catalog import database, opening
from ca_keras.data import encoded, images
from ca_keras.errors import some
from ca_keras.recognition import label_errors
from ca_keras.recognition.domain_shift import DomainShift
from ca_keras.recognition.gallery import Gallery

Finding = dict[str, Any]
_KINDS = "suspect_photos", "shared_photos", "look_alikes", "weak_products"
_ALIKE, _DUPLICATE = 0.8, 0.95
_FEWEST_PHOTOS, _MOST_ASTRAY = 3, 1 / 3
_FINDINGS_SHOWN, _PHOTOS_SHOWN, _THUMBNAIL = 50, 3, (112, 112, 3)


class _Audited(NamedTuple):
    """A catalogue's products, its gallery through the metric, and those photos' names."""

    names: Sequence[str]
    mapped: Gallery
    photos: np.ndarray

    def some_of(self, product: str, but: str = "") -> list[str]:
        """A few photos of a product, spread over all that it has."""
        if product not in self.names:
            return []
        number = self.names.index(product)
        photos = self.photos[self.mapped.starts[number] :][: self.mapped.counts[number]]
        own = [name for name in photos if name != but]
        return own[:: max(len(own) // _PHOTOS_SHOWN, 1)][:_PHOTOS_SHOWN]


def audit(folder: Path, report: files.PathLike | None) -> dict[str, list[Finding]]:
    """What `Catalog.audit` returns."""
    with database.opened(folder) as stored:
        shift = DomainShift.of(opening.fit_of(stored, folder))
        enrolled, shared = stored.enrolled(with_patches=False), stored.photos.shared()
    if report is not None:
        inputs = [folder, *map(encoded.file_of, enrolled.paths)]
        files.require_no_input(report, "--report", inputs, kind=".html")
    # Two products that share several pictures may be one. Any other shared picture is no evidence.
    owners = collections.Counter(tuple(label for *_, label in copies) for copies in shared)
    shared = [c for c in shared if len(c) > 2 or owners[c[0][2], c[1][2]] == 1]
    is_evidence = ~np.isin(enrolled.ids, [copy[0] for copies in shared for copy in copies])
    labels = [enrolled.labels[n] for n in np.unique(enrolled.gallery.products[is_evidence])]
    found: dict[str, list[Finding]] = {kind: [] for kind in _KINDS}
    found["shared_photos"] = [_shared(copies, folder) for copies in shared]
    named_only = enrolled.labels[len(enrolled.gallery.counts) :]
    paths, contexts = np.asarray(enrolled.paths), enrolled.contexts[is_evidence]
    mapped = enrolled.gallery.take(is_evidence)
    if labels:
        enrolled = enrolled._replace(gallery=mapped, contexts=contexts)
        mapped = label_errors.comparable(enrolled, shift)
    del enrolled
    audited = _Audited(labels, mapped, paths[mapped.origins])
    if labels:
        rivals = label_errors.of_photos(mapped)
        found["suspect_photos"] += _suspects(audited, rivals, folder)
        found["look_alikes"] += _look_alikes(audited, folder)
        found["weak_products"] += _weak(audited, rivals, folder)
    more = _command("add", folder, ["--data=MORE_PHOTOS"])
    found["weak_products"][:0] = (
        {"product": label, "photos": 0, "reason": "it has only its name", "command": more}
        for label in named_only
    )
    if report is not None:
        _write_page(report, found, audited)
    return found


def _shared(copies: list[tuple[int, str, str]], folder: Path) -> Finding:
    photo, products = copies[0][1], [label for *_, label in copies]
    flags = [f"--photo={photo}", *(f"--product={label}" for label in products)]
    return {"photo": photo, "products": products, "command": _command("remove", folder, flags)}


def _suspects(audited: _Audited, rivals: label_errors.Rivals, folder: Path) -> Iterator[Finding]:
    for row in np.argsort(-rivals.values, kind="stable")[: np.sum(rivals.values > 0)]:
        photo, product = audited.photos[row], audited.names[audited.mapped.products[row]]
        rival = audited.names[rivals.products[row]]
        yield {
            "photo": photo,
            "product": product,
            "looks_like": rival,
            "margin": float(rivals.values[row]),
            "command": _command(
                "move", folder, [f"--photo={photo}", f"--product={product}"], rival
            ),
        }


def _look_alikes(audited: _Audited, folder: Path) -> Iterator[Finding]:
    rivals, counts, seen = label_errors.of_products(audited.mapped), audited.mapped.counts, set()
    for number in np.argsort(-rivals.values, kind="stable")[: np.sum(rivals.values >= _ALIKE)]:
        # The product with more photos comes last, and keeps its name in a merge.
        pair = tuple(sorted((number, rivals.products[number]), key=lambda n: (counts[n], -n)))
        if pair not in seen:
            seen.add(pair)
            names = [audited.names[each] for each in pair]
            yield {
                "products": names,
                "likeness": min(float(rivals.values[number]), 1.0),
                "duplicate": bool(rivals.values[number] >= _DUPLICATE),
                "command": _command("rename", folder, ["--merge"], *names),
            }


def _weak(audited: _Audited, rivals: label_errors.Rivals, folder: Path) -> Iterator[Finding]:
    counts = audited.mapped.counts
    astray = np.bincount(audited.mapped.products, rivals.values > 0).astype(int)
    is_weak = (counts < _FEWEST_PHOTOS) | ((astray > 1) & (astray >= _MOST_ASTRAY * counts))
    for number in sorted(np.flatnonzero(is_weak).tolist(), key=lambda n: counts[n] - astray[n]):
        count = int(counts[number])
        reason = f"{astray[number]} of its {count} photos look more like other products"
        yield {
            "product": audited.names[number],
            "photos": count,
            "reason": f"it has only {count} photo(s)" if count < _FEWEST_PHOTOS else reason,
            "command": _command("add", folder, ["--data=MORE_PHOTOS"]),
        }


def _command(name: str, folder: Path, flags: list[str], *products: str) -> str:
    end_of_flags = ["--"] * any(product.startswith("-") for product in products)
    words = ["ca-keras", "catalog", name, f"--catalog={folder}", *flags, *end_of_flags, *products]
    return shlex.join(words)


def _write_page(path: files.PathLike, found: dict[str, list[Finding]], audited: _Audited) -> None:
    """The worst findings of each kind, with whatever photos are still where they were enrolled."""

    def group(title: str, names: list[str]) -> dict[str, Any]:
        decoded = zip(names, images.decode_each(names, _THUMBNAIL), strict=True)
        photos = [(n, None if isinstance(p, images.Unreadable) else p) for n, p in decoded]
        return {"title": title, "photos": photos}

    def groups(finding: Finding) -> list[dict[str, Any]]:
        if "photo" not in finding:
            names = finding.get("products") or [finding["product"]]
            return [group(name, audited.some_of(name)) for name in names]
        if "products" in finding:
            return [group(f"A photo of {some(finding['products'])}", [finding["photo"]])]
        photo, product, rival = finding["photo"], finding["product"], finding["looks_like"]
        return [
            group("This photo", [photo]),
            group(f"is enrolled as {product}", audited.some_of(product, photo)),
            group(f"but looks like {rival}", audited.some_of(rival)),
        ]

    pages.render(
        path,
        "audit.html",
        "Catalogue audit",
        products=len(audited.names),
        photos=len(audited.photos),
        counts={kind: len(findings) for kind, findings in found.items()},
        shown={
            kind: [{**finding, "groups": groups(finding)} for finding in findings[:_FINDINGS_SHOWN]]
            for kind, findings in found.items()
        },
    )
