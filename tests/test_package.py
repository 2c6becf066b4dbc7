"""The package as a good citizen, and its promise to open what earlier releases stored."""

import json
import shutil
from pathlib import Path

import pytest

import ca_keras as ca
from tests import helpers

HERE = Path(__file__).parent


def test_importing_changes_no_global_setting():
    code = """if True:
        import os, keras, tensorflow as tf
        c = tf.config
        def state():
            return (
                dict(os.environ), c.optimizer.get_jit(), c.optimizer.get_experimental_options(),
                c.threading.get_intra_op_parallelism_threads(), c.functions_run_eagerly(),
                c.get_soft_device_placement(), tf.get_logger().level, keras.config.floatx(),
            )
        before = state()
        import ca_keras.api, ca_keras.cli.main
        c.threading.set_inter_op_parallelism_threads(0)
        c.set_visible_devices([], "CPU")  # Refused once the runtime has started.
        print(state() == before)
    """
    assert helpers.finish(helpers.python("-c", code)).strip() == "True"


@pytest.mark.parametrize("folder", sorted((HERE / "stored").glob("v*")), ids=lambda path: path.name)
def test_stored_formats_still_open(folder, tmp_path):
    """The files were written once by the scripts beside them, and must never be written again."""
    folder = shutil.copytree(folder, tmp_path / "stored")
    expected, examples = json.loads((folder / "answers.json").read_text()), helpers.patterns(3, 1)
    runs = {path.parent.name: ca.Run(path.parent) for path in folder.glob("*/run.json")}
    for name, scores in expected.items():
        model = runs[name].adapt(examples) if name in runs else folder / name
        rows = ca.predict(model, helpers.patterns(2, 1, noise=90))
        assert [row["scores"] for row in rows] == [pytest.approx(row, abs=1e-3) for row in scores]
    ca.Catalog(folder / "catalog").add(helpers.patterns(4, 1))
    if runs:
        assert ca.evaluate(folder / "maml", episodes=2).episodes == 2
        assert "cannot tell" in ca.report(folder / "comparison").read_text()


def test_a_newer_predictor_or_export_is_refused(predictor, tmp_path):
    with pytest.raises(ca.InputError, match="format version 99"):
        ca.Predictor.from_config({**predictor.get_config(), "format_version": 99})
    folder = shutil.copytree(HERE / "stored" / "v1" / "export", tmp_path / "export")
    (folder / "1" / "assets.extra" / "ca_keras.json").write_text('{"format_version": 99}')
    with pytest.raises(ca.InputError, match="format version 99"):
        ca.verify(folder)
