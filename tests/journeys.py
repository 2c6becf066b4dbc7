"""What a user does from a shell, one process for each command, in this Python's environment.

    python tests/journeys.py wheel omniglot stored grocery

`.ci/run` runs these where nothing but the wheel is installed, so this file needs no test tool.
The real data comes from the archives in the folder that CA_KERAS_DATA names.
"""

import contextlib
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
README = re.findall(r"^ca-keras .*", (ROOT / "README.md").read_text(), re.MULTILINE)
PEOPLE = re.findall(r"^ca-keras .*", (ROOT / "docs/people.md").read_text(), re.MULTILINE)
BRIEFLY = "--iterations=20 --validation_episodes=20"
DRAWINGS = f"{BRIEFLY} --image_size=28 --channels=1 --filters=16"
# The commands that the README leaves out.
OTHERS = [
    "ca-keras demo --out=demo",
    "ca-keras report --run=runs/first",
    f"ca-keras compare --dataset=glyphs --run=runs/pair --seeds=1 --episodes=8 {BRIEFLY}"
    " --network=mlp --execution=graph",
    "ca-keras devices --filters=4 --repeats=1",
    "ca-keras embed --data=few --backbone=own.keras",
    "ca-keras catalog build --data=few --catalog=shop --backbone=own.keras",
    "ca-keras catalog add --data=more --catalog=shop",
    "ca-keras catalog evaluate --data=held_back --catalog=shop",
    "ca-keras catalog calibrate --data=held_back --catalog=shop --precision=0.1",
    "ca-keras catalog audit --catalog=shop",
    "ca-keras catalog rename --catalog=shop character01 first",
    "ca-keras catalog move --catalog=shop --photo=few/character03/0.png first",
    "ca-keras catalog undo --catalog=shop",
    "ca-keras catalog remove --catalog=shop character02",
    "ca-keras catalog refit --catalog=shop",
    "ca-keras catalog list --catalog=shop",
]
OPEN_STORED = """
import json, pathlib, sys
import numpy as np
import ca_keras as ca

path, given = pathlib.Path(sys.argv[1]), np.load("inputs.npz")
if (path / "comparison.json").exists():
    assert ca.report(path).stat().st_size
    sys.exit()
model = path
if (path / "run.json").exists():
    model = ca.Run(path).adapt(ca.Examples.from_arrays(given["support"], given["labels"]))
print(json.dumps([row["scores"] for row in ca.predict(model, given["queries"])]))
"""


def run(program, *arguments, title=None):
    """Runs one of the environment's programs, which must succeed, and returns what it printed."""
    print("$", title or shlex.join([program, *arguments]), flush=True)
    started = time.monotonic()
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    print(f"{done.stdout[:800].rstrip()}\n({time.monotonic() - started:.0f} s)", flush=True)
    return done.stdout


def unpack(name):
    archive = Path(os.environ["CA_KERAS_DATA"], f"{name}.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(filter="data")
    return Path(name).resolve()


def copy_classes(classes, images, to):
    """Copies a slice of each class's images to `to/class/image`."""
    for folder in classes:
        Path(to, folder.name).mkdir(parents=True)
        for image in sorted(folder.iterdir())[images]:
            shutil.copy(image, Path(to, folder.name))


def follow_the_readme(training, answer):
    """Runs its commands, with `training` after train's own flags. The photo shows `answer`."""
    printed = {}
    for line in README:
        name = line.split()[1]
        words = shlex.split(line, comments=True)
        printed[name] = run(*(training(words) if name == "train" else words))
    accuracy = float(re.search(r"accuracy ([\d.]+)%", printed["evaluate"])[1])
    assert accuracy > 30, "Chance is 20%."
    for name in ("predict", "verify"):
        assert f"photo.jpg: {answer} " in printed[name], printed[name]


def wheel():
    """The installed package has every file of the checkout's."""
    installed = {str(path) for path in importlib.metadata.files("ca_keras")}
    files = (path for path in (ROOT / "ca_keras").rglob("*.*") if path.suffix != ".pyc")
    assert not {str(path.relative_to(ROOT)) for path in files} - installed


def omniglot():
    """Every command, with the core dependencies alone and so without a pretrained backbone."""
    folder = unpack("omniglot")
    Path("photos").symlink_to(folder / "images_background")
    new = sorted((folder / "images_evaluation" / "Tengwar").iterdir())
    copy_classes(new[:4], slice(3), "few")
    copy_classes(new[4:6], slice(3), "more")
    copy_classes(new[:6], slice(3, 5), "held_back")
    Image.open(min(new[0].iterdir())).convert("L").save("photo.jpg")
    shutil.copy(ROOT / "tests/stored/v1/catalog/backbone.keras", "own.keras")

    min(Path("few/character03").iterdir()).rename("few/character03/0.png")

    def from_scratch(words):
        return [word for word in words if not word.startswith("--backbone")] + DRAWINGS.split()

    follow_the_readme(from_scratch, new[0].name)
    printed = [run(*line.split()) for line in OTHERS]
    assert "5 products and 15 photos" in printed[-1]
    for made in ("demo/predictions.png", "runs/first/report.html", "shop/evaluation.html"):
        assert Path(made).stat().st_size


def grocery():
    """The README's commands as they stand, and a catalogue, with the extra `pretrained`."""
    folder = unpack("grocery") / "train"
    new = [folder / "Fruit" / name for name in ("Banana", "Lime", "Pineapple")]
    copy_classes(sorted(folder.glob("Packages/*/*"))[::2], slice(5), "photos")
    copy_classes(new, slice(3), "few")
    shutil.copy(max(new[0].iterdir()), "photo.jpg")
    follow_the_readme(lambda words: words + BRIEFLY.split(), "Banana")
    run("ca-keras", "catalog", "build", "--data=few", "--catalog=shop", "--backbone=dinov2-small")
    assert re.search(
        r"jpg: (unknown \(nearest: )?Banana ",
        run("ca-keras", "predict", "--model=shop", "photo.jpg"),
    )


def people():
    """The commands of docs/people.md, where the last of eight people shows seven activities."""
    data = dict(np.load(unpack("activities") / "segments.npz"))
    is_new, names = data["person"] == data["person"][-1], np.unique(data["activity"])
    few = is_new & (data["segment"] == 3) & np.isin(data["activity"], names[::3])
    later = is_new & (data["segment"] > 24)
    np.savez("segments", **{name: array[~is_new] for name, array in data.items()})
    np.savez("wearer", signals=data["signals"][few], activity=data["activity"][few])
    np.savez("today", signals=data["signals"][later])
    answers = []
    for line in PEOPLE:
        printed = run(*line.split(), *BRIEFLY.split() * (" train " in line), "--json")
        answers += [row["labels"][0] for row in json.loads(printed).get("predictions", ())]
    served, adapted = np.split(np.array(answers), 2)
    assert (served == adapted).all() and np.mean(served == data["activity"][later]) > 0.6


def dependencies():
    """A few commands that need every dependency but TFDS, for the oldest versions of them."""
    photos = f"--data={unpack('office') / 'photos.csv'}"
    own = f"--backbone={ROOT}/tests/stored/v1/catalog/backbone.keras"
    assert "--data" in run("ca-keras", "train", "--help")
    run("ca-keras", "catalog", "build", "--data=office/dslr", "--catalog=shop", own)
    run("ca-keras", "catalog", "evaluate", photos, "--catalog=shop")
    run("ca-keras", "predict", "--model=shop", f"{ROOT}/tests/data/photo.heic")
    few = "--iterations=2 --validation_episodes=2 --network=mlp --execution=graph"
    run("ca-keras", "train", "--dataset=glyphs", "--run=run", *few.split())


def stored():
    """Each stored file gives its answers in a process that imports nothing else of the project."""
    inputs = """if True:
        import sys; sys.path.append(sys.argv[1])
        import numpy as np
        from tests.helpers import patterns
        support, queries = patterns(3, 1), patterns(2, 1, noise=90)
        np.savez("inputs", support=support.store, labels=support.class_names, queries=queries.store)
    """
    run("python", "-c", inputs, str(ROOT), title="the inputs of tests/stored/write.py")
    for version in sorted((ROOT / "tests" / "stored").glob("v*")):
        folder = shutil.copytree(version, Path(version.name))
        answers = json.loads((folder / "answers.json").read_text())
        for path in sorted(set(folder.iterdir()) - set(folder.glob("*.json"))):
            printed = run("python", "-c", OPEN_STORED, str(path), title=f"open {path}")
            if not (path / "comparison.json").exists():
                np.testing.assert_allclose(json.loads(printed), answers[path.name], atol=1e-3)


if __name__ == "__main__":
    versions = {name: importlib.metadata.version(name) for name in ("keras", "tensorflow")}
    for journey in map(
        {f.__name__: f for f in (wheel, omniglot, grocery, people, dependencies, stored)}.get,
        sys.argv[1:],
    ):
        print(f"== {journey.__name__}, on {versions}", flush=True)
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            os.environ["CA_KERAS_CACHE"] = f"{scratch}/cache"
            journey()
