"""Whole commands: their overhead, their memory, how they scale, and being killed."""

import gc
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags
from PIL import Image

import ca_keras as ca
from benchmarks import recording
from benchmarks.performance.turns import seconds
from ca_keras.training import building, checkpoints, plan, presets
from pipelines import silhouettes

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The Omniglot folder, for `overhead`.")
flags.DEFINE_list("parts", "overhead,scale,memory,adaptations,kills,many,video", "What to measure.")
COMMAND = [sys.executable, "-m", "ca_keras"]


def small_predictor(scratch: Path) -> tuple[Path, Path]:
    """A Conv-4 predictor's file, and an image for it."""
    glyphs = ca.load_dataset("glyphs")
    ca.MAML(ca.conv4((28, 28, 1))).adapt(glyphs.take(glyphs.labels < 5)).save(scratch / "m.keras")
    Image.fromarray(glyphs.store[0, ..., 0]).save(scratch / "one.png")
    return scratch / "m.keras", scratch / "one.png"


def overhead(scratch: Path) -> dict[str, Any]:
    """`train` on Omniglot against the bare step, and `predict` against importing TensorFlow."""
    data = ["--dataset=omniglot", f"--data={FLAGS.data}", "--split=class"]
    conv4 = {"network": "conv4", "train_ways": 5, "queries": 3, "meta_batch": 4}
    conv4["first_order"] = False
    data += [f"--{name}={value}" for name, value in conv4.items()]
    omniglot = ca.load_dataset("omniglot", FLAGS.data).decoded((28, 28, 1))
    settings, part = presets.resolve(omniglot, conv4), ca.split(omniglot, "class").train
    learner = building.new_learner(settings, part, chosen := plan.resolve(settings, part))
    batch = tf.nest.map_structure(
        tf.constant, building.training_episodes(settings, part, chosen).batch(0)
    )

    def bare() -> float:
        learner.train_step(batch)
        started = time.perf_counter()
        for _ in range(400):
            learner.train_step(batch)["loss"].numpy()
        return 400 * settings.meta_batch / (time.perf_counter() - started)

    before = bare()
    train = [*COMMAND, "train", *data, f"--run={scratch}/run", "--iterations=1000", "--json"]
    whole = json.loads(subprocess.check_output([*train, "--nobaselines"]))["tasks_per_second"]
    rates = [before, bare()]
    model, image = small_predictor(scratch)
    commands = (
        [sys.executable, "-c", "import tensorflow"],
        [*COMMAND, "predict", f"--model={model}", image],
    )
    importing, predicting = np.median([[seconds(*c) for c in commands] for _ in range(5)], axis=0)
    return {
        "bare_tasks_per_second": np.round(rates).tolist(),
        "share_of_bare_rate": round(whole / float(np.mean(rates)), 2),
        "import_s": round(float(importing), 1),
        "predict_s": round(float(predicting), 1),
    }


def scale(scratch: Path) -> dict[str, Any]:
    """A run on ten times the classes and examples."""
    found, rng = {}, np.random.default_rng(0)
    for count in (20_000, 200_000):
        pixels, labels = (
            rng.integers(256, size=(count, 28, 28, 1), dtype=np.uint8),
            np.arange(count) // 20,
        )
        started = time.perf_counter()
        examples = ca.Examples.from_arrays(pixels, labels, contexts=labels // 30)
        summary = ca.train(
            examples, scratch / str(count), baselines=False, iterations=250
        ).summary()
        found[f"{count} examples"] = {
            "step_ms": round(4 * summary["seconds"], 1),
            "all_else_s": round(time.perf_counter() - started - summary["seconds"], 1),
        }
    return found


def memory(_: Path) -> dict[str, Any]:
    """Resident megabytes along 5,000 steps."""
    glyphs, found = ca.load_dataset("glyphs"), []
    learner = ca.MAML(ca.conv4((28, 28, 1), 16, pool=False))
    for step, batch in enumerate(ca.Episodes(glyphs, meta_batch=2).dataset(stop=5000), 1):
        learner.train_step(batch)
        found += [recording.megabytes()] * (step % 1000 == 0)
    return {"steps_mb": found, "traces": len(learner.runner.traced)}


def adaptations(_: Path) -> dict[str, Any]:
    """Resident megabytes along 500 adaptations, to 2 to 10 classes."""
    glyphs, found = ca.load_dataset("glyphs"), []
    learner = ca.MAML(ca.conv4((28, 28, 1), 16, pool=False))
    for count in range(1, 501):
        learner.adapt(glyphs.take((glyphs.labels < 2 + count % 9) & (glyphs.rows % 16 < 3)))
        if count % 100 == 0:
            gc.collect()  # Keras models are cycles, which Python frees only now and then.
            found.append(recording.megabytes())
    return {"adaptations_mb": found, "traces": len(learner.runner.traced)}


def kills(scratch: Path) -> dict[str, Any]:
    """A compiled run with the adversary, killed at 20 random moments, against one that was not."""
    train = [*COMMAND, "train", "--dataset=glyphs", "--filters=8", "--context_weight=0.1"]
    train += ["--context_steps=1", "--iterations=2500", "--validate_every=10"]
    train += ["--validation_episodes=8", "--nobaselines"]
    seconds(*train, f"--run={scratch}/whole")
    rng, folder, reached = np.random.default_rng(0), scratch / "killed", []

    def step() -> int:
        return max((int(p.stem.split("-")[1]) for p in folder.glob("checkpoint-*")), default=0)

    for kill in range(20):
        process, before = (
            subprocess.Popen([*train, f"--run={folder}"], stderr=subprocess.DEVNULL),
            step(),
        )
        # A quarter die while starting. The rest first get past compiling and one validation.
        while kill % 4 and step() < before + 12 and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 1 if kill % 4 else 8))
        process.kill()
        assert process.wait() == -9, "The run ended before it could be killed."
        reached.append(step())
    seconds(*train, f"--run={folder}")
    whole, killed = (checkpoints.read_latest(scratch / name)[0] for name in ("whole", "killed"))
    gap = max(float(np.abs(whole[name] - killed[name]).max()) for name in whole)
    return {"checkpoints_at_kills": reached, "largest_difference": gap}


def many(scratch: Path) -> dict[str, Any]:
    """Peak megabytes of `predict` on 10,000 and on 100,000 images."""
    model, image = small_predictor(scratch)
    code = (
        "import sys; from ca_keras.cli import main; from benchmarks import recording;"
        "main.run(sys.argv[1:]); print(recording.megabytes('VmHWM'))"
    )
    found = {}
    for count in (10_000, 100_000):
        (scratch / "list.csv").write_text("path\n" + f"{image.name}\n" * count)
        flags = [f"--model={model}", f"--csv={scratch}/out.csv", scratch / "list.csv"]
        output = subprocess.check_output([sys.executable, "-c", code, "predict", *flags])
        found[f"{count} images"] = int(output.split()[-1])
    return found


def video(scratch: Path) -> dict[str, Any]:
    """One CA-Reptile step of the paper's calorie preset, on synthetic clips of full size."""
    silhouettes.write(scratch, people=2, frames=35, side=224)
    clips = ca.load_dataset("calories", scratch, frame_size=224)
    settings = presets.resolve(clips, {"preset": "paper", "learner": "reptile"})
    learner = building.new_learner(settings, clips, chosen := plan.resolve(settings, clips))
    started = time.perf_counter()
    loss = learner.train_step(building.training_episodes(settings, clips, chosen).batch(0))["loss"]
    assert np.isfinite(loss)
    return {"step_s": round(time.perf_counter() - started), "peak_mb": recording.megabytes("VmHWM")}


def main(_: list[str]) -> None:
    for part in (overhead, scale, memory, adaptations, kills, many, video):
        if part.__name__ in FLAGS.parts:
            with tempfile.TemporaryDirectory() as scratch:
                recording.record("robustness", part.__name__, part(Path(scratch)))


if __name__ == "__main__":
    app.run(main)
