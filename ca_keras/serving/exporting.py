"""`export`: the one way from a classifier, a regressor or a catalogue to a served model."""

import gc
import itertools
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from ca_keras import files, progress
from ca_keras.data.examples import Examples
from ca_keras.data.scenes import has_boxes
from ca_keras.errors import InputError, log, require_at_least, some
from ca_keras.serving import (
    graphs,
    metadata,
    models,
    publishing,
    repository,
    reusing,
    verifying,
    warmup,
)
from ca_keras.serving.gating import Gate
from ca_keras.serving.signatures import Servable

SERVER_IMAGE = "tensorflow/serving:2.20.0"
# By itself a server gives up on a slow upload after five minutes, and loads nothing else meanwhile.
SERVER_FLAGS = "--max_num_load_retries=1440", "--num_load_threads=2"


def export(
    model: models.Source,
    to: files.PathLike,
    *,
    top_k: int = 5,
    image_key: str = "image",
    versioned: bool = True,
    with_paths: bool = False,
    gate: Examples | None = None,
    gate_tolerance: float = 0.0,
) -> dict[str, Any]:
    """Writes a SavedModel that needs no Python, checks it, and publishes it as the next version.

    Args:
        model: A predictor or a catalogue, or its path.
        to: The model's folder in a Serving repository. It may name a bucket.
        top_k: How many classes an answer lists, or fewer if there are fewer.
        image_key: The feature of a `tf.Example` that holds the image file.
        versioned: Publishes as `to/<number>`. Otherwise as `to` itself, which TFX expects.
        with_paths: Lets any caller read the paths of a catalogue's photos, as `neighbours`, and
            names a predictor's run in the metadata. Otherwise photos are known only by number.
        gate: Labelled examples that the model has not seen. The export is published only if its
            first labels and its `accept` are no worse on them than those of the five newest
            versions under `to`. If they have a split, its test part is used.
        gate_tolerance: How much accuracy it may lose, or how much absolute error it may gain. The
            shares that it accepts rightly and wrongly may get worse by as much.

    Returns:
        The `path` and the `version`. With a gate, `gate` has the `measure`, the number of
        `examples`, the `new` score, the `served` score of the best version, which it was scored
        `against`, and the classes that got `worse`. `copies`, `repeats` and `strangers` count the
        examples left out. `new_accepts` and `served_accepts` are the shares of a catalogue's
        answers that are accepted `rightly` and `wrongly`. For a catalogue with a finder and a gate
        of boxes, `scene_gate` has the same for the boxes that it finds itself.
    """
    require_at_least(1, top_k=top_k)
    require_at_least(0, gate_tolerance=gate_tolerance)
    if gate is None and gate_tolerance:
        raise InputError("--gate_tolerance goes with --gate. Name the gate's labelled examples.")
    files.require_no_input(to, "--to", [getattr(model, "path", model)])
    live = models.servable(model, with_paths)
    gates = {} if gate is None else {"gate": Gate(gate, live, str(to), gate_tolerance)}
    if (
        gate is not None
        and has_boxes(gate)
        and ("scenes" in live.facts() or _has_served_scenes(str(to)))
    ):
        gates["scene_gate"] = Gate(gate, live, str(to), gate_tolerance, scene=True)
    with publishing.staging(str(to), versioned) as staged:
        with progress.doing("Writing the export"):
            only = _write(live, str(to), staged, top_k, image_key)
        # Verifying loads the export in a new process. A large catalogue need not be held twice.
        del live
        gc.collect()
        log.info("Checking it with the loader that TF Serving uses.")
        if problems := verifying.problems_of(staged, only):
            raise InputError(
                f"TF Serving could not run this model, so it was not published. {problems[0]}"
            )
        gated = {name: own.check(staged) for name, own in gates.items()}
        with progress.doing("Publishing the export"):
            path, version = publishing.publish(staged, str(to), versioned)
    if versioned and (pins := repository.pinned(str(to))) and version not in pins:
        log.warning("models.config pins version %s, so this one is not served yet.", some(pins))
    return {"path": path, "version": version, **gated}


def _has_served_scenes(to: str) -> bool:
    whole = filter(repository.is_whole, repository.versions(to).values())
    return any("scenes" in metadata.read(version) for version in itertools.islice(whole, 1))


def _write(live: Servable, to: str, staged: Path, top_k: int, image_key: str) -> str | None:
    """Writes a version. If only its tables are new, it names the signature that checks those."""
    log.info("Writing the export.")
    varying = live.varying(top_k)
    reuse = varying and reusing.Reuse(varying, top_k, image_key)
    if varying and reuse and reuse.write(to, staged):
        return varying.signature
    # Endpoints find their own variables. Tracking the model too would store each twice.
    archive = keras.export.ExportArchive()
    endpoints = live.endpoints(top_k, image_key)
    for name, endpoint in endpoints.items():
        archive.add_endpoint(name, _named_by_spec(endpoint.function), endpoint.specs)
    archive.write_out(str(staged), verbose=False)
    graphs.make_servable(staged)
    (staged / warmup.FILE).parent.mkdir(exist_ok=True)
    warmup.write(staged, ((name, endpoint.sample) for name, endpoint in endpoints.items()))
    described = metadata.describe(live, top_k, image_key)
    files.write_json(staged / metadata.FILE, described | (reuse.stamp(staged) if reuse else {}))
    return None


def _named_by_spec(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function around a traced one, whose own input names would otherwise be exported."""
    return lambda *values: function(*values)


def model_name(folder: str) -> str:
    """What a server calls the model in a folder."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", Path(folder).name)


def serving_command(to: files.PathLike) -> str:
    """A shell command that serves the versions under a model's folder."""
    to = str(to).removeprefix("file://")  # A container sees only what is mounted.
    is_remote = "://" in to
    place = to.rstrip("/") if is_remote else str(Path(to).resolve())
    name = model_name(place)
    source = [] if is_remote else ["-v", f"{place}:/models/{name}:ro"]
    flags = [f"--model_base_path={place}"] if is_remote else []
    # The server checks no caller, and its gRPC port can also replace and unload models.
    ports = ["-p", "127.0.0.1:8500:8500", "-p", "127.0.0.1:8501:8501"]
    docker = ["docker", "run", "--rm", *ports, *source]
    docker += ["-e", "TF_ENABLE_ONEDNN_OPTS=1"]  # By itself it is off on many processors.
    return shlex.join([*docker, "-e", f"MODEL_NAME={name}", SERVER_IMAGE, *SERVER_FLAGS, *flags])
