"""The promise that a program written against a release keeps working."""

import functools
import hashlib
import inspect
import re
from pathlib import Path

import pytest

import ca_keras as ca
from tests import public_api

HERE = Path(__file__).parent
RELEASED = (HERE / "released_api.txt").read_text()


def parsed(parameters):
    return inspect.signature(eval(f"lambda {parameters}: None"))


def breaches(old, new):
    """The parameters that would fail a call which the signature `old` took."""
    today = list(new.parameters.values())
    for place, before in enumerate(old.parameters.values()):
        now = new.parameters.get(before.name)
        if before.kind in (before.VAR_POSITIONAL, before.VAR_KEYWORD):
            kept = any(each.kind == before.kind for each in today)
        elif now is None or now.default is now.empty is not before.default:
            kept = False
        elif before.kind == before.KEYWORD_ONLY:
            kept = now.kind in (now.KEYWORD_ONLY, now.POSITIONAL_OR_KEYWORD)
        else:
            kept = now.kind == before.kind and today.index(now) == place
        if not kept:
            yield before.name
    for now in today:
        is_optional = now.default is not now.empty or str(now).startswith("*")
        if now.name not in old.parameters and not is_optional:
            yield now.name


@pytest.mark.parametrize(
    ("today", "broken"),
    [
        ("a, b=1, d=2, *, c=3, e=4, **more", []),
        ("a, b=1, c=3, **options", []),
        ("a, d=2, b=1, *, c=3, **options", ["b"]),
        ("a, *, b=1, c=3, **options", ["b"]),
        ("a, b, *, c=3, **options", ["b"]),
        ("a, b=1, *, d, **options", ["c", "d"]),
        ("a, b=1, *, c=3", ["options"]),
    ],
)
def test_what_counts_as_a_breach(today, broken):
    assert list(breaches(parsed("a, b=1, *, c=3, **options"), parsed(today))) == broken


def test_the_released_listing_is_untouched():
    """Only a release changes it, by copying public_api.txt."""
    assert hashlib.sha256(RELEASED.encode()).hexdigest().startswith("80016e679de25634")


@pytest.mark.parametrize(
    "line", RELEASED.splitlines(), ids=lambda line: re.split(r"\(| -", line)[0]
)
def test_what_was_released_is_still_admitted(line):
    if line.startswith("ca-keras "):
        command = line.split(" --")[0].removeprefix("ca-keras ")
        assert command in public_api.main.COMMANDS
        assert set(re.findall(r"--\w+", line)) <= set(public_api.flags_of(command))
        return
    name, _, parameters = line.partition("(")
    value = functools.reduce(getattr, name.split("."), ca)
    if parameters:
        assert list(breaches(parsed(parameters[:-1]), public_api.signature_of(value))) == []


def test_additions_are_listed_and_in_the_manual():
    """After adding to the API: python -m tests.public_api > tests/public_api.txt"""
    assert list(public_api.listing()) == (HERE / "public_api.txt").read_text().splitlines()
    manual = public_api.MANUAL.read_text()
    assert [name for name in ca.__all__ if f"`{name}`" not in manual] == []
