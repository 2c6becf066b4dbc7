import runpy
import types

import numpy as np
import pytest

import ca_keras as ca
from benchmarks import recording
from pipelines import alphabets, silhouettes
from tests import helpers

SCRIPTS = helpers.ROOT / "pipelines"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["reptile", "catalog"])
def test_the_tfx_trainer(method, photos, tmp_path):
    keys = {"image": "photo", "label": "sku"}
    train = tmp_path / "Split-train" / "data_tfrecord-00000-of-00001.gz"
    helpers.write_records(ca.read_examples(photos), train, **keys)
    helpers.backbone().save(tmp_path / "own.keras")
    settings = {"backbone": str(tmp_path / "own.keras")} if method == "catalog" else helpers.QUICKER
    new = helpers.write_folder(helpers.patterns(3, seed=4), tmp_path / "new") / "c0"
    (new / "k1").rename(new / "tea")
    config = {"image_key": "photo", "label_key": "sku", "support": str(new), "settings": settings}
    served = tmp_path / "model" / "Format-Serving"
    arguments = types.SimpleNamespace(
        train_files=[f"{train.parent}/*"],
        train_steps=None,
        serving_model_dir=str(served),
        model_run_dir=str(tmp_path / "logs"),
        custom_config={"method": method, **config},
    )
    runpy.run_path(str(SCRIPTS / "tfx_trainer.py"))["run_fn"](arguments)
    assert (served / "saved_model.pb").exists()
    assert ca.predict(served, new / "tea")[0]["labels"][0] == "tea"


def test_final_alphabet_splits_never_touch_what_tuning_saw():
    labels = np.arange(1000)
    omniglot = ca.Examples.from_arrays(labels, labels, contexts=labels // 20)

    def used(**options):
        splits = [alphabets.parts(omniglot, 9, 1, seed, **options) for seed in range(10)]
        assert all(
            (parts == "train").sum() == 9 * (parts == "test").sum() == 180 for parts in splits
        )
        return set(np.flatnonzero(np.isin(splits, ["train", "test"]).any(axis=0)))

    assert not used() & used(tuning=True)


@pytest.mark.slow
def test_calories_from_synthetic_video(tmp_path):
    silhouettes.write(tmp_path / "data", people=4, frames=35, side=32)
    clips = ca.load_dataset("calories", tmp_path / "data", context="bmi")
    assert (len(clips), clips.input_shape) == (4 * (105 - 29), (30, 32, 32, 1))
    assert not clips.contexts[0].levels
    flags = [
        "--dataset=calories",
        f"--data={tmp_path}/data",
        f"--out={tmp_path}/runs",
        "--context=bmi",
        f"--results={tmp_path}",
    ]
    flags += ["--learners=reptile", "--folds=0", "--only_folds=1", "--iterations=1"]
    code = """if True:
        from ca_keras.datasets.calories import PRESET
        PRESET.always.update(network="mlp", inner_steps=1, context_steps=1)
        PRESET.always.update(execution="graph", validation_episodes=2)
        import calories
        calories.app.run(calories.main)
    """
    output = helpers.finish(helpers.python("-c", code, *flags, cwd=SCRIPTS))
    names = ["lookup", "reptile", "CA-reptile", "pre-training", "fine-tuning"]
    assert list(recording.read("studies", tmp_path)) == [f"synthetic/default/{n}" for n in names]
    assert output.startswith("SYNTHETIC silhouettes")
    assert "nan" not in output
