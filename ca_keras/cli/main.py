"""Finds the command, parses its flags, and prints its result or the user's mistake."""

import contextlib
import importlib
import itertools
import json
import logging
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from absl import flags

import ca_keras
from ca_keras import files, progress
from ca_keras.cli import compiled, help_page, importing
from ca_keras.cli.command import Command
from ca_keras.errors import InputError, log

COMMANDS = {
    "demo": "Runs the main job on built-in data.",
    "inspect": "Shows what is in some data, and how training would split it.",
    "train": "Meta-trains, or resumes.",
    "evaluate": "Scores a run on its test split, or on other data.",
    "compare": "Trains with and without context labels, and says whether they helped.",
    "report": "Writes an HTML page about a run or a comparison.",
    "adapt": "Fine-tunes a run on a few examples, and saves a predictor.",
    "predict": "Runs a predictor, a catalogue or an export on each INPUT.",
    "export": "Publishes a model's next version for TF Serving.",
    "serve": "Serves an export on this machine, with a page for trying it.",
    "profile": "Turns a person's few examples into a profile, with which an export answers them.",
    "verify": "Checks an export the way TF Serving loads it, also on each INPUT.",
    "embed": "Fills the feature cache, on any number of GPUs or machines.",
    "devices": "Checks and times training and an export on this machine's GPU.",
    "catalog build": "Trains a product recogniser and enrols the products.",
    "catalog add": "Enrols more products or photos.",
    "catalog remove": "Removes each NAME, a product, or single photos.",
    "catalog rename": "Renames the product OLD to NEW, or merges it into NEW.",
    "catalog move": "Gives photos to another PRODUCT.",
    "catalog undo": "Takes the last edit back.",
    "catalog calibrate": "Sets the bars for accept, choose and retake, from held-back photos.",
    "catalog audit": "Finds wrong labels, duplicates, and products that need more photos.",
    "catalog review": "Turns photos from service into a page of work, and warns of drift.",
    "catalog refit": "Trains the recogniser again from the stored embeddings.",
    "catalog list": "Lists the products.",
    "catalog evaluate": "Scores labelled photos, beside two baselines.",
}
_NETWORKS = {f"catalog {n}" for n in "build add refit evaluate calibrate audit review".split()}  # noqa: SIM905
# The commands that say which device they use.
_LONG = {"demo", "train", "evaluate", "compare", "adapt", "export", "embed", "devices"}
_LONG |= _NETWORKS - {"catalog audit"}
_WITH_TENSORFLOW = _LONG | _NETWORKS | {"predict", "verify", "profile", "serve"}
_COMPILING = {"demo", "train", "evaluate", "compare", "adapt"}
_HELP = {"--help", "-h", "-help", "--helpshort", "--helpfull"}


def main() -> NoReturn:
    """The entry point."""
    _silence_tensorflow()
    # Otherwise TensorFlow takes a whole card, and leaves none for the process that verifies.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() in ("x86_64", "AMD64"):  # TensorFlow leaves it off on many of these.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if _COMPILING.intersection(sys.argv[1:2]):
        compiled.keep_programs()
    for stream in (sys.stdout, sys.stderr):  # A file name may hold what no encoding can show.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        status = run(sys.argv[1:])
        with contextlib.suppress(OSError):  # Output that had no room has been reported.
            sys.stdout.close()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    sys.exit(status)


def command_named(name: str) -> Command:
    """Imports one of `COMMANDS`."""
    module = "catalog_networks" if name in _NETWORKS else name.split()[0]
    return getattr(importlib.import_module(f"ca_keras.cli.{module}"), name.split()[-1].upper())


def run(arguments: list[str]) -> int:
    """Runs one command line, and returns its exit status."""
    name = next((n for n in COMMANDS if n.split() == arguments[: len(n.split())]), None)
    if name is None:
        return _without_command(arguments)
    command, values = command_named(name), flags.FlagValues()
    command.define(values)
    flags.DEFINE_bool("json", False, "Prints one JSON object and nothing else.", values)
    if _HELP.intersection(itertools.takewhile("--".__ne__, arguments)):  # Then come only names.
        print(f"ca-keras {name} [flags] {command.operands}\n\n{COMMANDS[name]}\n")
        print(help_page.describe_flags(name, values))
        return 0
    try:
        operands = values([name, *arguments[len(name.split()) :]])[1:]
        if operands and not command.operands:
            raise InputError(f"{name} takes only flags, not {operands[0]!r}. See --help.")
        # Outputs name their own disks, so what else runs out of room is a temporary file.
        with (
            contextlib.redirect_stdout(sys.stderr),
            files.needing_room(tempfile.gettempdir()),
            progress.doing(f"Working on {name}"),
        ):
            if name in _WITH_TENSORFLOW:
                importing.tensorflow()
            if name in _LONG:
                from ca_keras import devices

                devices.announce(uses_all="strategy" in values and values.strategy != "default")
            result = command.run(values, operands)
        for piece in (
            _json_pieces(result.data) if values.json else (f"{line}\n" for line in result.lines)
        ):
            progress.make_way()
            sys.stdout.write(piece)
        sys.stdout.flush()
        return result.status() if callable(result.status) else result.status
    except flags.Error as error:
        print(f"{' '.join(str(error).split())}\nSee ca-keras {name} --help.", file=sys.stderr)
        return 2
    except BrokenPipeError:
        raise
    except _users_errors() as error:
        cause = getattr(error, "message", error)
        if isinstance(error, OSError) and error.filename:  # Without "[Errno 13]".
            cause = f"{error.filename} cannot be used: {error.strerror}."
        print(f"Error: {cause}", file=sys.stderr)
        return 1


def _without_command(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(ca_keras.__version__)
    elif arguments in ([], ["help"], ["catalog"]) or _HELP.intersection(arguments):
        print("ca-keras COMMAND [flags]\n")
        print("\n".join(f"  {name:<18}{text}" for name, text in COMMANDS.items()))
        print("\nEach command has its own --help, and takes --flagfile.")
    else:
        given = " ".join(arguments[: 2 if arguments[0] == "catalog" else 1])
        print(f"Unknown command {given!r}. Choose from: {', '.join(COMMANDS)}.", file=sys.stderr)
        return 2
    return 0


def _json_pieces(data: dict[str, Any]) -> Iterator[str]:
    """JSON text in pieces, so that an iterator among the values is never held whole."""
    for position, (key, value) in enumerate(data.items()):
        yield f"{', ' if position else '{'}{json.dumps(key)}: "
        if isinstance(value, Iterator):
            yield "["
            yield from (", " * bool(index) + json.dumps(item) for index, item in enumerate(value))
            yield "]"
        else:
            yield json.dumps(value() if callable(value) else value)
    yield "}\n"


def _users_errors() -> tuple[type[Exception], ...]:
    """The errors that are a user's to mend. `tf.io.gfile` has its own in place of `OSError`."""
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    if errors is None:  # It has raised none then, and importing it takes seconds.
        return InputError, OSError
    storage = errors.NotFoundError, errors.PermissionDeniedError, errors.FailedPreconditionError
    return InputError, OSError, errors.UnimplementedError, *storage


def _silence_tensorflow() -> None:
    """Keeps standard error for Python, since no setting quiets all of TensorFlow's C++."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    sys.stderr = open(os.dup(2), "w", buffering=1)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    warnings.simplefilter("ignore")
    for name in ("tensorflow", "absl", "huggingface_hub"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
