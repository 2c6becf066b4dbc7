import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.serving import metadata, publishing, verifying


def publish(to, text):
    with publishing.staging(to, True) as staged:
        (staged / "variables").mkdir(parents=True)
        for name in (metadata.GRAPH, "variables/data"):
            (staged / name).write_text(text)
        return publishing.publish(staged, to, True)


def test_exports_at_once_get_their_own_versions(tmp_path):
    (tmp_path / "9").mkdir()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(publish, [str(tmp_path)] * 8, "abcdefgh"))
    assert sorted(version for _, version in found) == list(range(10, 18))
    assert "".join((Path(path) / metadata.GRAPH).read_text() for path, _ in found) == "abcdefgh"


def test_nothing_is_visible_until_it_has_been_checked(regressor, tmp_path, monkeypatch):
    def die(staged):
        assert (staged / metadata.GRAPH).exists()
        assert not metadata.versions(str(tmp_path / "served"))
        raise KeyboardInterrupt

    monkeypatch.setattr(verifying, "verify", die)
    with pytest.raises(KeyboardInterrupt):
        ca.export(regressor, tmp_path / "served")
    assert not list(tmp_path.rglob(metadata.GRAPH))


def test_on_an_object_store_the_graph_goes_last(tmp_path, monkeypatch):
    copied, copy = [], tf.io.gfile.copy
    monkeypatch.setattr(tf.io.gfile, "copy", lambda a, b, **k: (copied.append(b), copy(a, b, **k)))
    assert [publish(f"file://{tmp_path}", text)[1] for text in "ab"] == [1, 2]
    assert [Path(path).name for path in copied] == ["data", metadata.GRAPH] * 2


@pytest.mark.slow
def test_verify_finds_missing_variables(regressor, tmp_path):
    ca.export(regressor, tmp_path)
    found = ca.verify(f"file://{tmp_path}")
    assert (found["ok"], found["devices"][0]) == (True, "CPU")
    shutil.rmtree(tmp_path / "1" / "variables")
    assert not ca.verify(tmp_path)["ok"]
