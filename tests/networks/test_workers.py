"""`ca-keras embed` on two workers, each with a cache of its own as on two machines."""

import json
import socket

import numpy as np
import pytest

import ca_keras as ca
from ca_keras.data import images
from ca_keras.networks import embedding
from tests import helpers

# The command, which counts the photos that it embeds itself, and is killed at a given count.
WORKER = """
import os, signal, sys
from ca_keras.cli import main
from ca_keras.networks.replicas import Replicas

last, describe, count = int(sys.argv.pop(1)), Replicas.describe, [0]

def counting(self, network, batches):
    count[0] += sum(map(len, batches))
    if count[0] > last:
        os.kill(os.getpid(), signal.SIGKILL)
    return describe(self, network, batches)

Replicas.describe = counting
status = main.run(sys.argv[1:])
print(count[0])
sys.exit(status)
"""


def workers(folder, *lasts):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
    flags = f"--data={folder}/photos", f"--backbone={folder}/own.keras", "--strategy=multi_worker"
    for index, last in enumerate(lasts):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        env = {"TF_CONFIG": config, "CA_KERAS_CACHE": f"{folder}/cache{index}"}
        yield helpers.python("-c", WORKER, last, "embed", *flags, env=env)


@pytest.mark.slow
def test_two_workers_give_the_features_of_one_also_after_a_kill(tmp_path, monkeypatch):
    examples = ca.read_examples(helpers.write_folder(helpers.patterns(30, 11), tmp_path / "photos"))
    helpers.backbone().save(tmp_path / "own.keras")
    backbone = ca.load_backbone(tmp_path / "own.keras")
    expected = ca.embed(backbone, examples).inputs()
    survivor, killed = workers(tmp_path, 1000, 64)
    try:
        errors = survivor.communicate(timeout=600)[1]
    finally:
        for process in (survivor, killed):
            process.kill()
            process.communicate()
    assert (survivor.returncode, "Another worker has stopped" in errors) == (1, True), errors
    restarted = [*workers(tmp_path, 1000, 1000)]
    try:
        counts = [int(helpers.finish(process).split()[-1]) for process in restarted]
    finally:
        restarted[1].kill()
    # Of the five chunks of 64 and the last 10, the first worker had done two and the second one.
    assert counts == [64, 64 + 10]
    monkeypatch.setattr(images, "decode_each", lambda photos, _: [pytest.fail() for _ in photos])
    for index in (0, 1):
        monkeypatch.setenv("CA_KERAS_CACHE", f"{tmp_path}/cache{index}")
        np.testing.assert_array_equal(embedding.embed(backbone, examples).inputs(), expected)


def test_the_command_fills_the_cache_that_a_catalogue_reads(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("CA_KERAS_CACHE", str(tmp_path / "cache"))
    helpers.backbone().save(tmp_path / "own.keras")
    flags = f"--data={photos}/c0", f"--backbone={tmp_path}/own.keras"
    assert helpers.cli("embed", *flags) == {"photos": 18, "features": 64}
    monkeypatch.setattr(images, "decode_each", lambda photos, _: [pytest.fail() for _ in photos])
    assert helpers.cli("catalog", "build", *flags, f"--catalog={tmp_path}/shop")["photos"] == 18
