import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.serving import exporting, metadata, publishing, repository, verifying
from tests import helpers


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
    assert repository.locate(tmp_path) == f"{tmp_path}/00000123"
    assert publish(str(tmp_path), "a")[1] == 124


def test_the_servers_command_mounts_a_folder_that_is_given_as_a_url(tmp_path):
    command = exporting.serving_command(f"file://{tmp_path}/shop")
    assert f"-v {tmp_path}/shop:/models/shop:ro" in command
    assert "-e TF_ENABLE_ONEDNN_OPTS=1" in command


def test_every_server_that_we_start_is_private_and_patient():
    compose = (helpers.ROOT / "saved_models" / "compose.yaml").read_text()
    for text, servers in ((exporting.serving_command("gs://b/m"), 1), (compose, 2)):
        assert re.findall(r"([\d.]*):?(850\d):850\d", text) == [
            ("127.0.0.1", port) for port in ("8500", "8501")
        ]
        assert all(text.count(flag) == servers for flag in exporting.SERVER_FLAGS)
        assert exporting.SERVER_IMAGE in text


def test_a_withdrawn_number_is_not_served_or_used_again(tmp_path):
    assert [publish(str(tmp_path), text)[1] for text in "ab"] == [1, 2]
    (tmp_path / "2").rename(tmp_path / "2.withdrawn")
    assert repository.locate(tmp_path) == f"{tmp_path}/1"
    assert publish(str(tmp_path), "c")[1] == 3


def test_a_version_that_is_still_being_uploaded_is_passed_over(tmp_path, caplog):
    publish(str(tmp_path), "a")
    (tmp_path / "1700000000" / "variables").mkdir(parents=True)
    assert repository.locate(tmp_path) == f"{tmp_path}/1"
    assert "1700000000, whose upload is not finished" in caplog.text


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DATA = "variables/variables.data-00000-of-00001"
LEFTOVERS = {
    "empty": (lambda v: (shutil.rmtree(v), v.mkdir()), True),
    "no graph": (lambda v: (v / metadata.GRAPH).unlink(), True),
    "half a graph": (lambda v: halve(v / metadata.GRAPH), True),
    "no variables": (lambda v: shutil.rmtree(v / "variables"), True),
    "no data": (lambda v: (v / DATA).unlink(), True),
    "half the data": (lambda v: halve(v / DATA), True),
    "half the index": (lambda v: halve(v / "variables/variables.index"), True),
    "whole": (lambda v: None, False),
    "a user's files": (lambda v: (v / metadata.GRAPH).rename(v / "photo.jpg"), False),
    "claimed": (lambda v: (halve(v / DATA), (v.parent / "claims/2-0a").touch()), False),
}


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("kind", LEFTOVERS)
def test_only_a_leftover_is_cleared(kind, scheme, tmp_path):
    damage, is_cleared = LEFTOVERS[kind]
    (tmp_path / "claims").mkdir()
    damage(shutil.copytree(helpers.STORED / "export" / "1", tmp_path / "2"))
    publishing.clear(publishing.leftovers(f"{scheme}{tmp_path}"))
    assert (tmp_path / "2").exists() != is_cleared


def test_an_upload_that_grows_is_no_leftover(tmp_path):
    (tmp_path / "2" / "variables").mkdir(parents=True)
    earlier = publishing.leftovers(str(tmp_path))
    (tmp_path / "2" / DATA).write_text("more")
    publishing.clear(earlier)
    assert [*earlier] == [*repository.versions(str(tmp_path)).values()]


@pytest.mark.parametrize(
    ("entry", "pins", "fault"),
    [
        ('base_path: "/models/shop"', [], None),
        ('base_path: "/models/shop" model_version_policy { specific { versions: 1 } }', [1], None),
        ('base_path: "/models/shop" model_version_policy { specific { versions: 7 } }', [7], "7"),
        ('base_path: "/models/model"', [], "/models/model, which has no version"),
        ('base_path: "gs://bucket/other"', [], None),
        ("base_path: /models", [], "cannot read"),
    ],
)
def test_the_faults_of_a_models_config_are_named(entry, pins, fault, tmp_path, caplog):
    (tmp_path / "shop" / "1").mkdir(parents=True)
    (tmp_path / "models.config").write_text(f"model_config_list {{ config {{ {entry} }} }}")
    assert repository.pinned(str(tmp_path / "shop")) == pins
    assert fault in caplog.text if fault else not caplog.text


def test_the_loaders_process_gets_our_gpus_and_their_libraries(tmp_path, monkeypatch):
    gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(2)]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: gpus)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: gpus[1:])
    monkeypatch.setattr(verifying, "_MAPPED", maps := tmp_path / "maps")
    libraries = "/my env/nvidia/cusolver/lib/libcusolver.so.11", "/usr/lib/libc.so.6"
    maps.write_text("".join(f"7f00-7f10 r-xp 00000000 fe:00 12   {path}\n" for path in libraries))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/own")
    found = verifying.environment("GPU")
    assert found["CUDA_VISIBLE_DEVICES"] == "3"
    assert found["LD_LIBRARY_PATH"] == "/own:/my env/nvidia/cusolver/lib"


def test_nothing_is_visible_until_it_has_been_checked(regressor, tmp_path, monkeypatch):
    def die(staged, only):
        assert (staged / metadata.GRAPH).exists()
        assert not repository.versions(str(tmp_path / "served"))
        raise KeyboardInterrupt

    monkeypatch.setattr(verifying, "problems_of", die)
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


def whole_versions(folder):
    """Each version's text, once it is seen that all are whole and no claim is left."""
    assert not list(folder.glob("claims/*"))
    found = {}
    for number in repository.versions(str(folder)):
        found[number] = (folder / str(number) / metadata.GRAPH).read_text()
        assert (folder / str(number) / "variables" / "data").read_text() == found[number]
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
