"""The package as a good citizen, and its two promises: the public API and the stored formats."""

import ast
import dataclasses
import inspect
import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from absl import flags

import ca_keras as ca
from ca_keras.cli import main
from tests import helpers

HERE = Path(__file__).parent
# A part may import only from earlier groups.
LAYERS = [
    {"errors", "files", "progress", "pages", "algebra"},
    {"data", "engine"},
    {"networks", "datasets", "context"},
    {"episodes", "matching"},
    {"meta", "catalog"},
    {"training"},
    {"serving", "evaluation"},
    {"api", "cli", "__init__", "__main__"},
]


def test_imports_go_one_way():
    rank = {part: index for index, parts in enumerate(LAYERS) for part in parts}
    for path in (helpers.ROOT / "ca_keras").rglob("*.py"):
        own = path.relative_to(helpers.ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ca_keras"):
                for part in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    is_edge = rank[own] in (0, len(LAYERS) - 1) and rank[part] == rank[own]
                    assert part == own or rank[part] < rank[own] or is_edge, f"{path}: {part}"


def test_pipelines_use_the_public_api_alone():
    for path in (helpers.ROOT / "pipelines").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            assert "ca_keras" not in (getattr(node, "module", None) or ""), path
            if isinstance(node, ast.Attribute):
                assert not node.attr.startswith("_"), path


def test_importing_changes_no_global_setting():
    code = """if True:
        import os, keras, tensorflow as tf
        c = tf.config
        def state():
            return (
                dict(os.environ), c.optimizer.get_jit(), c.optimizer.get_experimental_options(),
                c.threading.get_intra_op_parallelism_threads(), c.functions_run_eagerly(),
                c.get_soft_device_placement(), tf.get_logger().level, keras.config.floatx(),
            )
        before = state()
        import ca_keras.api, ca_keras.cli.main
        c.threading.set_inter_op_parallelism_threads(0)
        c.set_visible_devices([], "CPU")  # Refused once the runtime has started.
        print(state() == before)
    """
    assert helpers.finish(helpers.python("-c", code)).strip() == "True"


def public_api():
    def spelled(name, function):
        listed = inspect.signature(function).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in listed]
        return f"{name}{inspect.Signature(bare)}"

    for name in ca.__all__:
        value = getattr(ca, name)
        if value is not ca.InputError and not (
            dataclasses.is_dataclass(value) and value is not ca.Episodes
        ):
            yield spelled(name, value.__init__ if "__init__" in vars(value) else value)
        else:
            yield name
        for member in vars(value) if inspect.isclass(value) else ():
            if (
                f"`{name}.{member}" in (helpers.ROOT / "docs" / "api.md").read_text()
                and member[0] != "_"
            ):
                found = getattr(value, member)
                yield spelled(f"{name}.{member}", found) if callable(found) else f"{name}.{member}"
    for command in main.COMMANDS:
        module, values = import_module(f"ca_keras.cli.{command.split()[0]}"), flags.FlagValues()
        getattr(module, command.split()[-1].upper()).define(values)
        yield f"ca-keras {command} " + " ".join(f"--{flag}" for flag in sorted(values))


def test_the_public_api_is_as_listed():
    """A line of the listing may gain optional arguments or flags, and never lose any."""
    assert list(public_api()) == (HERE / "public_api.txt").read_text().splitlines()
    manual = (helpers.ROOT / "docs" / "api.md").read_text()
    assert [name for name in ca.__all__ if f"`{name}" not in manual] == []


@pytest.mark.parametrize("folder", sorted((HERE / "stored").glob("v*")), ids=lambda path: path.name)
def test_stored_formats_still_open(folder, tmp_path):
    """The files were written once by `tests/stored/write.py`, and must never be written again."""
    folder = shutil.copytree(folder, tmp_path / "stored")
    expected, examples = json.loads((folder / "answers.json").read_text()), helpers.patterns(3, 1)
    runs = {name: ca.Run(folder / name).adapt(examples) for name in ("maml", "maml++", "reptile")}
    for name, scores in expected.items():
        rows = ca.predict(runs.get(name, folder / name), helpers.patterns(2, 1, noise=90))
        assert [row["scores"] for row in rows] == [pytest.approx(row, abs=1e-3) for row in scores]
    ca.Catalog(folder / "catalog").add(helpers.patterns(4, 1))
    assert ca.evaluate(folder / "maml", episodes=2).episodes == 2
    assert "cannot tell" in ca.report(folder / "comparison").read_text()


def test_a_newer_predictor_or_export_is_refused(predictor, tmp_path):
    with pytest.raises(ca.InputError, match="format version 99"):
        ca.Predictor.from_config({**predictor.get_config(), "format_version": 99})
    folder = shutil.copytree(HERE / "stored" / "v1" / "export", tmp_path / "export")
    (folder / "1" / "assets.extra" / "ca_keras.json").write_text('{"format_version": 99}')
    with pytest.raises(ca.InputError, match="format version 99"):
        ca.verify(folder)
