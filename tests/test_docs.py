"""The docs' examples run, their links lead somewhere, and their figures are the records'."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import ca_keras as ca
from benchmarks import tables
from benchmarks.contexts import gains
from ca_keras.cli import main
from ca_keras.networks import backbones, owl
from ca_keras.training import presets, trainer
from tests import helpers, journeys, shelves, wearers

PAGES = [helpers.ROOT / "README.md", *sorted((helpers.ROOT / "docs").rglob("*.md"))]
RESULTS = "".join(page.read_text() for page in tables.PAGES)


def examples(page):
    """Python blocks whole, and the `ca-keras` lines of shell blocks that need no real data set."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python" and "tfx" not in code:
            yield code
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("ca-keras ") and not re.search("--dataset|--strategy| serve ", line):
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda p: p.name
)
def test_examples_run(page, table, predictor, tmp_path, monkeypatch):
    """Each page runs from its top, on small data in the places that the docs name."""
    monkeypatch.chdir(tmp_path)
    helpers.write_folder(helpers.patterns(30), tmp_path / "photos")
    shutil.copytree("photos/c0", "few")
    shutil.copy("few/k0/0.png", "photo.jpg")
    helpers.write_folder(helpers.patterns(3, noise=11), tmp_path / "unseen")
    if page.name == "README.md":
        helpers.write_folder(helpers.patterns(30, 2, noise=11), tmp_path / "held_back")
    else:
        shutil.copytree("unseen/c0", "held_back")
    for context, noise in (("stock", 5), ("shop", 40)):
        pixels = helpers.patterns(6, 2, noise=noise)
        helpers.write_folder(
            ca.Examples.from_arrays(pixels.store, pixels.labels), tmp_path / "range" / context
        )
    if page.name == "catalogue.md":  # Otherwise `few/k0` would join the enrolled `c0/k0`.
        shutil.rmtree("photos/c0")
    if page.name in ("running.md", "review.md"):
        write_a_shop(page)
        shutil.copytree("held_back", "today")
    if page.name == "scenes.md":
        monkeypatch.setattr(owl, "load", shelves.finder)
        for seed, (name, count) in enumerate((("shelves", 3), ("held_back", 5))):
            shelves.write(tmp_path / f"{name}.csv", count, seed)
        shutil.copy("held_back0.png", "shelf.jpg")
    for camera in range(3):
        pixels = helpers.patterns(15, 3, noise=10 + camera)
        helpers.write_folder(
            ca.Examples.from_arrays(pixels.store, pixels.labels), tmp_path / f"cameras/{camera}"
        )
    shutil.copy(table, "people.csv")
    wearers.write_files(tmp_path)
    predictor.save("model.keras")
    resolve, small = presets.resolve, {**helpers.QUICKER, "iterations": 2, "filters": 2}
    monkeypatch.setattr(presets, "resolve", lambda data, given: resolve(data, {**given, **small}))
    for module in (backbones, trainer):
        monkeypatch.setattr(module, "load_backbone", lambda *_: helpers.backbone())
    namespace = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, namespace)
        else:
            assert main.run(example) == 0, example


def write_a_shop(page):
    """Products by the names that the page uses, and its own manifest."""
    names = ["tea", "jam", "coffee", "rice", "salt", "cocoa"]
    for folder, each, noise in (("photos", 6, 12), ("held_back", 20, 11)):
        shutil.rmtree(folder)
        plain = helpers.patterns(len(names), each, noise=noise)
        shop = ca.Examples.from_arrays(plain.store, np.repeat(names, each))
        helpers.write_folder(shop, Path(folder))
    shutil.move("photos/cocoa", "new")
    shutil.rmtree("held_back/cocoa")
    for number, path in enumerate(sorted(Path("new").iterdir())):
        path.rename(f"new/cocoa{number}.jpg")
    for view in ("front.jpg", "back.jpg"):
        shutil.copy("photo.jpg", view)
    Path("new.csv").write_text(re.findall(r"```csv\n(.*?)```", page.read_text(), re.DOTALL)[0])


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(helpers.ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    """The results' pages are listed by their index."""
    for page in PAGES[1:]:
        index = page.parent.with_suffix(".md") if page in tables.PAGES else PAGES[0]
        assert f"({page.parent.name}/{page.name})" in index.read_text(), page


def test_every_command_is_in_a_journey():
    lines = journeys.CATALOGUE + journeys.TRAINING + journeys.PEOPLE + journeys.OTHERS
    for command in main.COMMANDS:
        assert any(f"{line} ".startswith(f"ca-keras {command} ") for line in lines), command


def test_the_results_are_what_the_records_print():
    """After recording anything: python -m benchmarks.tables"""
    assert tables.filled(RESULTS) == RESULTS
    assert sorted(re.findall(r"<!-- table: (\w+)", RESULTS)) == sorted(tables.TABLES)


def test_figures_with_intervals_come_from_the_results():
    for page in PAGES:
        figures = re.findall(r"[+−]?[\d.]+ ± \d+\.\d+", page.read_text())
        assert [figure for figure in figures if figure not in RESULTS] == [], page.name


def test_a_gain_counts_one_run_twice_as_nothing_and_needs_its_rival():
    runs = {
        "baseline/0": {"accuracy": 0.5},
        "own/0": {"accuracy": 0.6},
        "default/0": {"same_as": "own"},
        "default/1": {"same_as": "baseline"},
        "own/2": {"accuracy": 0.9},
    }
    results = {f"final/tint/maml/1/{key}": entry for key, entry in runs.items()}

    def by_split(group, against="baseline"):
        return gains.gain(results, f"final/{group}", against).by_split

    assert by_split("tint/maml/1/default") == pytest.approx([10, 0])
    assert by_split("tint/maml/1/own") == pytest.approx([10])
    assert by_split("tint/maml/1/own", against="default") == [0]
    assert by_split("planted/maml/1/own") == []
