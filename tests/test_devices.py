"""What can be known of the GPU's handling without one. A journey runs `devices` for real."""

import json
import logging
import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from ca_keras import devices
from ca_keras.cli import device_checks as command
from ca_keras.cli import main
from tests import helpers


@pytest.fixture
def unusable_card(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(devices, "gpus", list)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("gpus", "uses_all", "said"),
    [
        ([], False, "Device: CPU."),
        (["A", "B"], False, "Device: A, the first of 2 GPUs."),
        (["A", "B"], True, "Devices: A, B."),
    ],
)
def test_the_device_is_named(gpus, uses_all, said, monkeypatch, caplog):
    monkeypatch.setattr(devices, "gpus", lambda: gpus)
    with caplog.at_level(logging.INFO, "ca_keras"):
        devices.announce(uses_all=uses_all)
    assert caplog.messages[0] == said


def test_a_card_that_cannot_be_used_is_named_unless_hidden(unusable_card, monkeypatch, caplog):
    main.run(["export", "--model=missing.keras", "--to=nowhere"])
    assert "an NVIDIA GPU that TensorFlow cannot use" in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not devices.why_no_gpu()


def test_the_remedy_for_an_unseen_cusolver_works_in_a_shell(unusable_card, tmp_path, monkeypatch):
    folder = tmp_path / "my env" / "nvidia" / "cusolver" / "lib"
    folder.mkdir(parents=True)
    monkeypatch.setattr(devices, "_PACKAGES", tmp_path / "my env")
    monkeypatch.setattr(tf, "__version__", "2.21.0")
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/own")
    command = re.search("Run (.*) first", devices.why_no_gpu())[1]
    found = subprocess.check_output(f"{command}; printenv LD_LIBRARY_PATH", shell=True, text=True)
    assert found == f"{folder}:/own\n"
    monkeypatch.setenv("LD_LIBRARY_PATH", found.strip())
    assert "cuSOLVER" not in devices.why_no_gpu()


def test_commands_let_gpu_memory_grow_before_tensorflow_starts():
    code = """if True:
        import os, sys
        from ca_keras.cli import main
        os.environ.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)
        main.run = lambda _: print(os.environ["TF_FORCE_GPU_ALLOW_GROWTH"], "keras" in sys.modules)
        main.main()
    """
    assert helpers.finish(helpers.python("-c", code)).split() == ["true", "False"]


def test_the_check_names_each_fault_and_goes_on(unusable_card, monkeypatch, capsys):
    def first_step(form, *_):
        if form == "concurrent":
            raise tf.errors.InternalError(None, None, "libdevice not found")
        return command._Step(None, np.array([1.0, 2 if form == "graph" else 3]), lambda: None)

    monkeypatch.setattr(command, "_first_step", first_step)
    monkeypatch.setattr(command, "_export_speed", lambda *_: 1.0)
    assert main.run(["devices", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    causes = ["cannot use", "concurrent fails: libdevice", "batched does not agree"]
    assert all(cause in text for cause, text in zip(causes, found["problems"], strict=True))
    assert (found["forms"]["graph"]["difference"], found["ok"]) == (0, False)
