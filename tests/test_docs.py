"""Runs every example in the docs, page by page, on small data in the places that they name."""

import re
import shlex
import shutil

import pytest

from ca_keras.cli import main
from ca_keras.networks import backbones
from ca_keras.training import presets, trainer
from tests import helpers

PAGES = [helpers.ROOT / "README.md", *sorted((helpers.ROOT / "docs").glob("*.md"))]


def examples(page):
    """Python blocks whole, and the `ca-keras` lines of shell blocks that need no real data set."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python" and "tfx" not in code:
            yield code
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("ca-keras ") and not re.search("--dataset|--strategy", line):
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda p: p.name
)
def test_examples_run(page, table, predictor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    helpers.write_folder(helpers.patterns(30), tmp_path / "photos")
    shutil.copytree("photos/c0", "few")
    shutil.copy("few/k0/0.png", "photo.jpg")
    shutil.copy(table, "people.csv")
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
