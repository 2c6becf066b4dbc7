import os
import shutil
import tarfile
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

import ca_keras as ca
from ca_keras.serving import verifying
from tests import helpers

# The commands would turn oneDNN on, and must round as this process does.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(IsMklEnabled()))

# Two logical devices, for the tests of tf.distribute.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CA_KERAS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def server_libraries():
    """Loads exports with another TensorFlow's libraries, if `.ci/run` names their folder."""
    folder, usual = os.environ.get("CA_KERAS_SERVER_TENSORFLOW"), verifying.loader_arguments
    libraries = [f"{folder}/tensorflow/libtensorflow_{part}.so.2" for part in ("framework", "cc")]
    with pytest.MonkeyPatch.context() as patch:
        if folder:
            other = {"libraries": libraries}
            patch.setattr(verifying, "loader_arguments", lambda version: usual(version) | other)
        yield


@pytest.fixture(scope="session")
def mirrored():
    """One for all tests: two strategies in a process would reuse each other's collective keys."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Unpacks one of the archives in the folder that CA_KERAS_DATA names."""

    def unpack(name):
        archive = Path(os.environ.get("CA_KERAS_DATA", "")) / f"{name}.tar.gz"
        if not archive.is_file():
            pytest.skip("Set CA_KERAS_DATA to the folder with the data archives.")
        folder = tmp_path_factory.mktemp(name)
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
        return folder

    return unpack


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder context/class/image of 6 contexts, each with 3 classes of 6 images."""
    return helpers.write_folder(helpers.patterns(), tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def run(photos, tmp_path_factory):
    return helpers.train(ca.read_examples(photos), tmp_path_factory.mktemp("run"), **helpers.QUICK)


@pytest.fixture(scope="session")
def predictor(run, photos):
    return run.adapt(ca.read_examples(photos / "c0"))


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return helpers.write_table(tmp_path_factory.mktemp("table") / "people.csv")


@pytest.fixture(scope="session")
def regression(table, tmp_path_factory):
    rows = ca.read_examples(table, target="effort", context="person")
    return helpers.train(rows, tmp_path_factory.mktemp("run"), iterations=20, execution="graph")


@pytest.fixture(scope="session")
def regressor(table, regression):
    rows = ca.read_examples(table, target="effort", context="person")
    return regression.adapt(rows.take(rows.labels == 0))


@pytest.fixture(scope="session")
def catalog(photos, tmp_path_factory):
    """Shared, so a test that edits it must copy it first."""
    folder = tmp_path_factory.mktemp("catalog")
    return ca.Catalog.build(ca.read_examples(photos), folder, backbone=helpers.backbone())


@pytest.fixture
def page():
    """A tab of headless Chromium, at a phone's width."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("It needs chromium on the PATH.")
    with sync_playwright() as driver:
        flags = ["--disable-quic", "--disable-background-networking", "--disable-gpu"]
        browser = driver.chromium.launch(executable_path=program, args=flags)
        yield browser.new_page(viewport={"width": 360, "height": 740})
