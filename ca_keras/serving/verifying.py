"""`verify`: loads an export as TF Serving does, and runs every signature."""

import os
import pickle
import posixpath
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras import files, progress
from ca_keras.data import decoding, encoded
from ca_keras.data.limits import Limits
from ca_keras.errors import InputError, log
from ca_keras.serving import c_loader, graphs, metadata, repository, samples, warmup
from ca_keras.serving.rows import as_rows

Answers = list[dict[str, np.ndarray]]
_TOLERANCE = 1e-2  # GPUs multiply in reduced precision.
_MAPPED = Path("/proc/self/maps")
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # Large weights load in half the time.


def verify(model: files.PathLike, inputs: Sequence[files.PathLike] = ()) -> dict[str, Any]:
    """Checks an export through TensorFlow's C++ loader, on the CPU and on a GPU if there is one.

    Args:
        model: One version's folder, or a model's folder for its newest version.
        inputs: Image files to send as they are, besides made-up input.

    Returns:
        `ok`, the `problems` found, the version's `path`, the `devices` and `signatures` that
        were tried, and the `predictions` for `inputs`.
    """
    return _verified(model, inputs, None)


def problems_of(version: Path, only: str | None) -> list[str]:
    """What `verify` finds wrong, in all signatures or in `only` one."""
    return _verified(version, (), only)["problems"]


def _verified(
    model: files.PathLike, inputs: Sequence[files.PathLike], only: str | None
) -> dict[str, Any]:
    version = repository.locate(model)
    if version is None:
        raise InputError(f"{model} is not an export, and holds none. Run export first.")
    described = metadata.read(version)
    repository.pinned(posixpath.dirname(version.rstrip("/")))
    if inputs and not described["image_key"]:
        raise InputError("This model does not take images. Run verify without inputs.")
    recorded = warmup.read(version)
    requests = recorded or _common_requests(described)
    names = [signature for signature, _ in requests]
    # A row of junk must come back invalid, and an empty batch empty.
    requests.append(("serve_examples", {"examples": np.array([b"junk"], object)}))
    requests.append((names[0], {key: rows[:0] for key, rows in requests[0][1].items()}))
    if only:
        requests, names = [own for own in requests if own[0] == only], [only]
    if inputs:
        photos = np.array([_content(path) for path in inputs], object)
        requests.append(("serving_default", {"image_bytes": photos}))
    devices = ["CPU", *["GPU"] * bool(tf.config.get_visible_devices("GPU"))]
    problems, found = [f"{warmup.FILE} is damaged."] * (recorded is None), []
    with tempfile.TemporaryDirectory() as scratch, progress.doing("Checking the export"):
        local = Path(version)
        if "://" in version:
            repository.copy_tree(version, local := Path(scratch))
        for device in devices:
            try:
                found.append(run(local, requests, device))
                is_loose = device != "CPU" and graphs.multiplies_integers(local)
                problems += _faults(requests, found[-1], found[-1 if is_loose else 0], len(names))
            except RuntimeError as error:
                problems.append(f"On the {device}: {' '.join(str(error).split())[:400]}")
    if found and found[0][0].keys() & {"accept", "calibrated"} == {"accept"}:
        log.warning(
            "An older release made this export. A server gives any caller its photos' paths, and "
            "may accept answers without a calibration. Export it again."
        )
    outputs = metadata.upgraded(found[0][-1], described) if inputs and found else None
    unread = {"error": f"a server reads only whole {decoding.FORMATS} files within its limits"}
    rows = as_rows(map(str, inputs), outputs) if outputs else []
    predictions = [row if row["valid"] else row | unread for row in rows]
    result = {"ok": not problems, "problems": problems, "path": version, "devices": devices}
    return {**result, "signatures": names, "predictions": predictions}


def run(version: Path, requests: Sequence[tuple[str, Any]], device: str = "CPU") -> Answers:
    """Sends requests to the C++ loader in a new process. Its errors raise `RuntimeError`.

    A request is a signature with its inputs by name, or with its only input.
    """
    with files.needing_room(tempfile.gettempdir()), tempfile.TemporaryDirectory() as scratch:
        answers = Path(scratch) / "answers"
        process = subprocess.run(
            [sys.executable, "-P", c_loader.__file__, answers],
            input=pickle.dumps((loader_arguments(version), requests)),
            env={**_HUGE_PAGES, **os.environ, **environment(device)},
            capture_output=True,
        )
        if process.returncode:
            raise RuntimeError(process.stderr.decode(errors="replace")[-400:])
        result = pickle.loads(answers.read_bytes())
    if isinstance(result, str):
        raise RuntimeError(result)
    if device not in result[0]:
        raise RuntimeError(f"The loader found no {device}.")
    return result[1]


def environment(device: str) -> dict[str, str]:
    """What gives the child this process's GPUs, and the CUDA libraries that found them."""
    if device == "CPU":
        return {"CUDA_VISIBLE_DEVICES": ""}
    present, visible = tf.config.list_physical_devices("GPU"), tf.config.get_visible_devices("GPU")
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(present)))))
    own = [name for name, gpu in zip(names.split(","), present, strict=False) if gpu in visible]
    loaded = re.findall(r"(?m)\s(/.*/nvidia/.*)/lib[^/\n]*$", _MAPPED.read_text(errors="replace"))
    folders = dict.fromkeys(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *loaded]))
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(own),
        "LD_LIBRARY_PATH": ":".join(folders),
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }


def loader_arguments(version: Path) -> dict[str, Any]:
    """What `c_loader.Session` needs to load a version."""
    folder = Path(tf.sysconfig.get_lib())
    found = [sorted(folder.glob(f"libtensorflow_{name}.*")) for name in ("framework", "cc")]
    if not all(found):
        raise InputError("This TensorFlow has no C++ library to check exports with. Use Linux.")
    signatures = {
        name: [{key: tensor.name for key, tensor in side.items()} for side in (s.inputs, s.outputs)]
        for name, s in graphs.read(version).meta_graphs[0].signature_def.items()
    }
    libraries = [str(paths[0]) for paths in found]
    return {"libraries": libraries, "version": str(version), "signatures": signatures}


def _content(path: files.PathLike) -> bytes:
    try:
        content, box = encoded.stored(str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be sent ({error.strerror}). Name image files.") from error
    if box:
        raise InputError(f"A server takes whole files, unlike {path}. Crop it, or use predict.")
    return content


def _common_requests(described: dict[str, Any]) -> list[warmup.Request]:
    """For the signatures that every export has, where a version lacks its warm-up file."""
    sample = samples.made_up(
        described["input_shape"],
        described["image_key"],
        described["columns"],
        Limits.read(described),
    )
    default = "image_bytes" if described["image_key"] else samples.TENSOR_KEY
    return [
        ("serving_default", {default: sample.default}),
        ("serve_tensor", {samples.TENSOR_KEY: sample.tensor}),
        ("serve_examples", {"examples": sample.examples}),
    ]


def _faults(
    requests: list[warmup.Request], answers: Answers, on_cpu: Answers, valid_requests: int
) -> list[str]:
    faults = []
    for index, (signature, inputs) in enumerate(requests):
        value = next(iter(inputs.values()))
        for key, output in answers[index].items():
            if output.shape[:1] != value.shape[:1]:
                faults.append(f"{signature}: {key} does not have one row per input.")
            elif output.dtype == np.float32 and not np.isfinite(output).all():
                faults.append(f"{signature}: {key} is not finite.")
            elif output.dtype == np.float32:
                if not np.allclose(output, on_cpu[index][key], _TOLERANCE, _TOLERANCE):
                    faults.append(f"{signature}: {key} differs between the CPU and the GPU.")
            elif (
                key == "valid"
                and index <= valid_requests
                and output.all() != (index < valid_requests)
            ):
                faults.append(f"{signature}: valid is wrong.")
    return faults
