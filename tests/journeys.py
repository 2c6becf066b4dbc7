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
CATALOGUE, TRAINING = (
    re.findall(r"^ca-keras .*", part, re.MULTILINE)
    for part in (ROOT / "README.md").read_text().split("## When to choose `train`")
)
PEOPLE = re.findall(r"^ca-keras .*", (ROOT / "docs/people.md").read_text(), re.MULTILINE)
BRIEFLY = "--iterations=20 --validation_episodes=20"
DRAWINGS = f"{BRIEFLY} --image_size=28 --channels=1 --filters=16"
# Groceries of which no two look alike, so that a few photos of each can show a precision.
GROCERIES = (
    "Banana Pineapple Watermelon Kiwi Pomegranate Lemon Asparagus Aubergine Carrots Ginger Leek "
    "Brown-Cap-Mushroom Tropicana-Apple-Juice Arla-Standard-Milk Oatly-Oat-Milk"
)
# What goes on from the README's training, and a catalogue over a tiny backbone.
OTHERS = [
    "ca-keras inspect --data=photos",
    "ca-keras evaluate --run=runs/first",
    "ca-keras export --model=model.keras --to=saved_models/model",
    "ca-keras verify --model=saved_models/model photo.jpg",
    "ca-keras serve --model=saved_models/model --port=0",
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
    "ca-keras catalog review --data=held_back --catalog=shop",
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


def serve(*words):
    """Starts a server, and returns what the repository's REST client prints for a photo."""
    command = [Path(sys.executable).with_name(words[0]), *words[1:], "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            model = json.loads(server.stdout.readline())["predict"].removesuffix(":predict")
            return run("python", f"{ROOT}/saved_models/rest_request.py", model, "photo.jpg")
        finally:
            server.terminate()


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


def follow(lines, **flags):
    """Runs commands, each with any further flags under its name, and returns what each printed."""
    printed = {}
    for words in (shlex.split(line, comments=True) for line in lines):
        name = "_".join(words[1 : 3 if words[1] == "catalog" else 2])
        printed[name] = (serve if name == "serve" else run)(*words, *flags.get(name, "").split())
    return printed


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

    from_scratch = [re.sub(r" --backbone=\S+", "", line) for line in TRAINING]
    printed = follow(from_scratch + OTHERS, train=DRAWINGS)
    accuracy = float(re.search(r"accuracy ([\d.]+)%", printed["evaluate"])[1])
    assert accuracy > 30, "Chance is 20%."
    for name in ("predict", "verify"):
        assert f"photo.jpg: {new[0].name} " in printed[name], printed[name]
    assert f"'labels': ['{new[0].name}'" in printed["serve"]
    assert "5 products and 15 photos" in printed["catalog_list"]
    for made in ("demo/predictions.png", "runs/first/report.html", "shop/evaluation.html"):
        assert Path(made).stat().st_size


def grocery():
    """The README's commands, with the extra `pretrained` and its smallest download."""
    folder = unpack("grocery") / "train"
    products = [next(folder.rglob(name)) for name in GROCERIES.split()]
    copy_classes(products, slice(0, 10, 2), "photos")
    copy_classes(products, slice(1, 8, 2), "held_back")
    copy_classes(products[:3], slice(0, 6, 2), "few")
    shutil.copy(max(products[0].iterdir()), "photo.jpg")
    catalogue = follow(CATALOGUE, catalog_build="--backbone=dinov2-small")
    for name in ("predict", "verify"):
        assert re.search(r"photo.jpg: Banana; accept", catalogue[name]), catalogue[name]
    assert "photo.jpg: Banana " in follow(TRAINING, train=BRIEFLY)["predict"]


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
