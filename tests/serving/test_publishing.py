import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.serving import exporting, metadata, publishing, verifying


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


def test_a_version_may_have_leading_zeros_as_serving_allows(tmp_path):
    for name in ("9", "00000123"):
        (tmp_path / name).mkdir()
    assert metadata.locate(tmp_path) == f"{tmp_path}/00000123"
    assert publish(str(tmp_path), "a")[1] == 124


def test_the_servers_command_mounts_a_folder_that_is_given_as_a_url(tmp_path):
    command = exporting.serving_command(f"file://{tmp_path}/shop")
    assert f"-v {tmp_path}/shop:/models/shop:ro" in command
    assert "-e TF_ENABLE_ONEDNN_OPTS=1" in command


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


def whole_versions(repository):
    """Each version's text, once it is seen that all are whole and no claim is left."""
    assert not list(repository.glob("claims/*"))
    found = {}
    for number in metadata.versions(str(repository)):
        found[number] = (repository / str(number) / metadata.GRAPH).read_text()
        assert (repository / str(number) / "variables" / "data").read_text() == found[number]
    return found


def test_the_next_export_clears_what_killed_ones_left_on_an_object_store(tmp_path):
    publish(f"file://{tmp_path}", "a")
    (tmp_path / "2" / "variables").mkdir(parents=True)
    for claim in ("1-0a", "2-0b", "3-0c"):  # Killed after, during and before its upload.
        (tmp_path / "claims" / claim).touch()
    assert publish(f"file://{tmp_path}", "b")[1] == 4
    assert whole_versions(tmp_path) == {1: "a", 4: "b"}


@pytest.mark.parametrize("name", ["data", metadata.GRAPH])
def test_an_upload_that_is_overtaken_and_cleared_starts_again(name, tmp_path, monkeypatch):
    copy = tf.io.gfile.copy

    def slow(source, target, **options):
        if target.endswith(name):
            monkeypatch.undo()
            publish(f"file://{tmp_path}", "quick")
        copy(source, target, **options)

    monkeypatch.setattr(tf.io.gfile, "copy", slow)
    assert publish(f"file://{tmp_path}", "slow")[1] == 3
    assert whole_versions(tmp_path) == {2: "quick", 3: "slow"}


def test_uploads_at_once_all_end_whole(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(publish, [f"file://{tmp_path}"] * 8, "abcdefgh"))
    assert whole_versions(tmp_path) == dict(zip([n for _, n in found], "abcdefgh", strict=True))


def test_a_failed_upload_leaves_nothing(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise tf.errors.PermissionDeniedError(None, None, "No.")

    monkeypatch.setattr(tf.io.gfile, "copy", refuse)
    with pytest.raises(tf.errors.PermissionDeniedError):
        publish(f"file://{tmp_path}", "a")
    assert whole_versions(tmp_path) == {}


def test_on_a_disk_only_what_a_killed_export_staged_is_cleared(tmp_path):
    (tmp_path / ".writing-killed" / "model").mkdir(parents=True)
    with publishing.staging(str(tmp_path), True) as live:
        live.mkdir()
        publish(str(tmp_path), "a")
        assert list(tmp_path.glob(".writing-*/model")) == [live]
