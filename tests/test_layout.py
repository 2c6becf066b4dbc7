"""The rules of docs/architecture.md, read off the source."""

import ast
import collections
import graphlib
import inspect
import pkgutil
from pathlib import Path

import keras
import pytest

ROOT = Path(__file__).parents[1]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in sorted((ROOT / "ca_keras").rglob("*.py"))
}
KERAS_INTERNALS = "ca_keras.engine.keras_internals"
# A package may import only from earlier groups, and from the single modules beside the packages.
LAYERS = [
    {"data", "engine"},
    {"networks", "datasets", "context"},
    {"episodes", "recognition"},
    {"meta", "catalog"},
    {"training"},
    {"serving", "evaluation"},
    {"tfx"},
    {"api"},
    {"ca_keras"},
    {"cli"},
    {"__main__"},
]
HEAVY = {"jinja2", "pandas", "pi_heif", "scipy", "sklearn"}
# Python's own, and public despite their names.
NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}


def package_of(module):
    return module.split(".")[:2][-1]


def run_on_import(node):
    """Like `ast.walk`, without the bodies of functions and what only type checkers read."""
    yield node
    is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
    if not is_for_types and not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from run_on_import(child)


def imported(tree, walk=ast.walk):
    """The full name of everything that is imported, by default wherever the statement stands."""
    for node in walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_of(name):
    return name if name in TREES else name.rpartition(".")[0]


def imports():
    """Each pair of a module and another of the project's that it imports."""
    for module, tree in TREES.items():
        for name in imported(tree):
            if name.split(".")[0] == "ca_keras":
                yield module, module_of(name)


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLES


def is_own(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def defined(tree):
    """The names that a module gives to its functions, classes, variables and attributes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * is_own(node.value)


def attributes(tree):
    """The attributes that a module touches, with a dot or with `getattr` and its kin."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
            yield from (name.value for name in node.args[1:2] if isinstance(name, ast.Constant))


@pytest.mark.parametrize("unit", [str, package_of], ids=["modules", "packages"])
def test_imports_make_no_cycle(unit):
    graph = graphlib.TopologicalSorter()
    for module, other in imports():
        graph.add(unit(module), *{unit(other)} - {unit(module)})
    assert list(graph.static_order())  # A cycle raises an error that spells it out.


def test_imports_go_one_way():
    rank = {package: index for index, group in enumerate(LAYERS) for package in group}
    assert {package_of(module) for module in TREES if module.count(".") > 1} <= rank.keys()
    wrong = [
        (module, other)
        for module, other in imports()
        if package_of(other) in rank.keys() - {package_of(module)}
        and rank[package_of(other)] >= rank.get(package_of(module), -1)
    ]
    assert not wrong, "\n".join(map(str, sorted(wrong)))


def test_importing_the_api_imports_no_heavy_library():
    """`sys.modules` cannot tell, since Keras imports some of them where they are installed."""
    reached = ["ca_keras.api"]
    for module in reached:
        names = list(imported(TREES[module], run_on_import))
        assert not HEAVY & {name.split(".")[0] for name in names}, module
        reached += (set(map(module_of, names)) & TREES.keys()) - set(reached)
    assert "ca_keras.pages" in reached


def test_no_package_touches_a_private_name_that_is_not_its_own():
    """That covers other libraries' too, but for the one module that needs Keras's."""
    own = collections.defaultdict(set)
    for module, tree in TREES.items():
        own[package_of(module)].update(defined(tree))
    wrong = set()
    for module, tree in TREES.items():
        foreign = set(filter(is_private, attributes(tree))) - own[package_of(module)]
        for name in imported(tree):
            is_inside = name.startswith(f"ca_keras.{package_of(module)}.")
            if any(map(is_private, name.split("."))) and not is_inside:
                foreign.add(name)
        if module == KERAS_INTERNALS:
            foreign &= set().union(*own.values())
        wrong |= {(module, name) for name in foreign}
    assert not wrong, "\n".join(map(str, sorted(wrong)))


def test_keras_private_names_are_in_one_module():
    """A model that overrides or assigns one depends on it as much as one that reads it."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("adam")
    theirs = set(filter(is_private, [*dir(model), *dir(model.optimizer), *dir(model.weights[0])]))
    wrong = set()
    for module in TREES.keys() - {KERAS_INTERNALS}:
        tree = TREES[module]
        names = {name for name in imported(tree) if name.startswith("keras.src")}
        names |= {"src"}.intersection(attributes(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and node.bases:
                names |= theirs.intersection(defined(node))
        wrong |= {(module, name) for name in names}
    assert not wrong, "\n".join(map(str, sorted(wrong)))


def test_pipelines_use_the_public_api_alone():
    for path in (ROOT / "pipelines").glob("*.py"):
        tree = ast.parse(path.read_text())
        assert not [name for name in imported(tree) if name.startswith("ca_keras.")], path
        assert not [name for name in attributes(tree) if name.startswith("_")], path


@pytest.mark.parametrize(
    "path", sorted((ROOT / "benchmarks").rglob("*.py")), ids=lambda p: str(p.relative_to(ROOT))
)
def test_benchmarks_name_only_what_the_library_has(path):
    """No test runs them, so a renaming would otherwise break them unnoticed."""
    tree = ast.parse(path.read_text())
    names = (name for name in imported(tree) if name.startswith("ca_keras."))
    found = {name.rpartition(".")[2]: pkgutil.resolve_name(name) for name in names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            owner = found.get(getattr(node.value, "id", None))
            assert not inspect.ismodule(owner) or hasattr(owner, node.attr), ast.unparse(node)
