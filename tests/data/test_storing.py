"""Full disks and damaged files give a message, and each remedy for a split works."""

import contextlib
import dataclasses
import re
import resource
import tempfile

import numpy as np
import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.data import images, storage
from tests import helpers


@contextlib.contextmanager
def little_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("write", "remedy"),
    [
        (lambda _: images.allocate((100, 100), np.uint8), "TMPDIR"),
        (
            lambda _: ca.Examples.from_dataset(tf.data.Dataset.from_tensors((np.ones(9999), 0))),
            "TMPDIR",
        ),
        (lambda folder: storage.save_examples(helpers.patterns(), folder / "test"), "Free some"),
    ],
)
def test_a_full_disk_is_named(write, remedy, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MEMORY_BUDGET", 100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ca.InputError, match=f"The disk at .*{tmp_path}.*{remedy}"), little_room():
        write(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["test.npy", "test.npz"])
@pytest.mark.parametrize("kept", [None, 0, 40, -9])
def test_damaged_examples_are_named(name, kept, tmp_path):
    examples = helpers.patterns().take(np.arange(9, 40))
    storage.save_examples(examples, tmp_path / "test")
    assert storage.load_examples(tmp_path / "test").fingerprint() == examples.fingerprint()
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    if kept is not None:
        (tmp_path / name).write_bytes(content[:kept])
    with pytest.raises(ca.InputError, match=f"{name} is missing or damaged"):
        storage.load_examples(tmp_path / "test")


def without_contexts(classes):
    return dataclasses.replace(helpers.patterns(classes), contexts=())


@pytest.mark.parametrize(
    ("make", "asked"),
    [
        (lambda: without_contexts(9), {}),
        (lambda: without_contexts(15), {"by": "context"}),
        (lambda: without_contexts(7), {"by": "context"}),
        (lambda: helpers.patterns(6), {"ways": 2}),
        (lambda: helpers.patterns(12), {}),
        (lambda: helpers.patterns(9).with_parts(["test"] * 54), {}),
        (lambda: without_contexts(6).with_parts(["train", "test"] * 18), {}),
    ],
)
def test_the_remedy_for_a_split_works(make, asked):
    with pytest.raises(ca.InputError) as refusal:
        ca.split(make(), **asked)
    advice = dict(re.findall(r"--(\w+)=(\w+)", str(refusal.value)))
    ways = int(advice.get("ways", asked.get("ways", 5)))
    parts = ca.split(make(), advice.get("split", asked.get("by")), ways=ways)
    assert min(len(part.class_names) for part in parts) >= ways > 1


def test_no_flag_is_advised_where_none_would_help():
    with pytest.raises(ca.InputError, match=r"train, val, test\. Add more\.$"):
        ca.split(without_contexts(5))
