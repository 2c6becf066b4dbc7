"""Real processes and real signals. `benchmarks/performance/robustness.py` has the long form."""

import json
import signal
import socket
import time

import pytest

import ca_keras as ca
from ca_keras.training import checkpoints
from tests import helpers

pytestmark = pytest.mark.slow
SETTINGS = {**helpers.QUICK, "iterations": 120, "context_weight": 0.1, "context_steps": 1}


@pytest.fixture(scope="module")
def expected(photos, tmp_path_factory):
    run = helpers.train(ca.read_examples(photos), tmp_path_factory.mktemp("whole"), **SETTINGS)
    return checkpoints.read_latest(run.path)[0]


def start(photos, folder, *flags, **options):
    flags = [f"--data={photos}", f"--run={folder}", *helpers.as_flags(SETTINGS), *flags]
    return helpers.python("-m", "ca_keras", "train", "--nobaselines", *flags, **options)


def newest_step(folder):
    return max((int(path.stem.split("-")[1]) for path in folder.glob("checkpoint-*")), default=0)


def wait_for_progress(process, folder):
    before = newest_step(folder)
    while newest_step(folder) <= before:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def test_signals_lose_nothing(photos, expected, tmp_path):
    stops = (signal.SIGKILL, -9), (signal.SIGTERM, -15), (signal.SIGINT, 130)
    for number, status in stops:
        process = start(
            photos, tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        wait_for_progress(process, tmp_path)
        process.send_signal(number)
        errors = process.communicate()[1]
        assert process.returncode == status
        assert number == signal.SIGKILL or f"Stopped at step {newest_step(tmp_path)}." in errors
    helpers.train(ca.read_examples(photos), tmp_path, **SETTINGS)
    helpers.assert_same(checkpoints.read_latest(tmp_path)[0], expected)


def test_two_workers_equal_one_and_survive_a_kill(photos, expected, tmp_path):
    def workers():
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
        configs = (
            json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in (0, 1)
        )
        return [
            start(photos, tmp_path, "--strategy=multi_worker", env={"TF_CONFIG": c})
            for c in configs
        ]

    chief, other = workers()
    try:
        wait_for_progress(chief, tmp_path)
    finally:
        for process in (other, chief):
            process.kill()
            process.communicate()
    assert newest_step(tmp_path) < SETTINGS["iterations"]
    for process in workers():
        helpers.finish(process)
    helpers.assert_same(checkpoints.read_latest(tmp_path)[0], expected, 1e-3)
