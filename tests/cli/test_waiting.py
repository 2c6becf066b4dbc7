"""No wait is silent, and what XLA compiled is kept where only its owner can reach it."""

import os
import re
import time

import pytest

from ca_keras import progress
from ca_keras.cli import compiled


def test_long_work_says_what_it_is_and_a_stalled_bar_still_moves(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 0.01)

    def wait_for(text):
        heard, deadline = "", time.monotonic() + 30
        while heard.count(text) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
            heard += capsys.readouterr().err
        assert heard.count(text) >= 2
        return heard

    with progress.doing("Outer"):
        with progress.doing("Inner"):
            wait_for("Inner, for ")
        with progress.bar("Counting", 3, "photo"), progress.bar("Nested", 3, "photo"):
            assert "Nested" not in wait_for("Counting")
        wait_for("Outer, for ")


@pytest.fixture
def folder_of(tmp_path, monkeypatch):
    monkeypatch.setenv("CA_KERAS_CACHE", str(tmp_path / "a cache"))

    def kept(given=""):
        monkeypatch.setenv("TF_XLA_FLAGS", given)
        compiled.keep_programs()
        return next(iter(re.findall('directory="(.*)"', os.environ["TF_XLA_FLAGS"])), None)

    return kept


def test_programs_are_private_and_apart_for_each_processor(folder_of, monkeypatch):
    first = folder_of()
    assert os.stat(os.path.dirname(first)).st_mode & 0o777 == 0o700
    assert folder_of("--tf_xla_persistent_cache_directory=own") is None
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    assert folder_of() not in (first, None)
    os.chmod(os.path.dirname(first), 0o777)
    assert folder_of() is None


def test_old_and_unfinished_programs_go(folder_of, monkeypatch):
    folder, whole = folder_of(), bytes([10, 98, *[0] * 98])
    for age, content in enumerate((b"", whole[:20], whole, whole, whole)):
        with open(path := f"{folder}/{age}.pb", "wb") as file:
            file.write(content)
        os.utime(path, (0, 1000 - age))
    monkeypatch.setattr(compiled, "_MOST_BYTES", 250)
    folder_of()
    assert sorted(os.listdir(folder)) == ["2.pb", "3.pb"]
