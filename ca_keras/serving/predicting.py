"""`predict`: answers for files, folders, sheets or arrays, from the graph that an export holds."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ca_keras import files, progress
from ca_keras.data import archives, folders, images, notices
from ca_keras.data.examples import Examples, as_model_inputs
from ca_keras.data.reading import SHEET_SUFFIXES
from ca_keras.errors import InputError, require_at_least, some
from ca_keras.serving import models, personal, questions, signatures
from ca_keras.serving.outputs import Row as Row
from ca_keras.serving.outputs import as_rows as as_rows
from ca_keras.serving.questions import MOST_VIEWS, Question

Inputs = files.PathLike | bytes | Sequence[files.PathLike | bytes] | np.ndarray | Examples
_VALUES_IN_A_BATCH = 16 * 224 * 224 * 3
# Tracing a large backbone takes seconds, so a loop over `predict` keeps the last graphs.
_answerer = functools.lru_cache(2)(signatures.answerer)


def predict(
    model: models.Source,
    inputs: Inputs,
    *,
    top_k: int = 5,
    input_key: str | None = None,
    profile: personal.Profile | None = None,
    among: Sequence[str] | None = None,
    expect: str | None = None,
    together: bool = False,
    explain: bool = False,
) -> list[Row]:
    """One answer per input, in order. An unreadable image is marked, and fails no other.

    Args:
        model: A predictor or a catalogue, or the path of either or of an export.
        inputs: Image files as paths or bytes, folders of them, or CSV manifests with a `path`
            column. For a model of table rows, CSV tables. Or an array of decoded inputs, or
            `.npz` files that hold one.
        top_k: How many classes to list, or fewer if the model or its export has fewer.
        input_key: The array of an `.npz` file. By default the only one of the model's shape.
        profile: For an export, the person to answer for: what `make_profile` gave, or its file.
        among: The only products that the labels may be. Like the next three, it needs a catalogue
            or its export. A photo of another product is not accepted.
        expect: A product. Each answer says in `matches` whether it is known, and is that one.
        together: Takes the inputs as `views` of one item, and gives one answer.
        explain: Adds the `neighbours`, the enrolled photos that decided between the first labels.

    Returns:
        For each input its name or number as `input`, and `valid`. Then `labels` and `scores` with
        the best first, or a regressor's `value`, a list. A catalogue adds `known`, the first
        label's `details`, the `confidence` that it is right, and whether to `accept` it.
    """
    question = Question(among, expect, together, explain)
    return list(stream(model, inputs, top_k, question, input_key, profile))


def stream(
    model: models.Source,
    inputs: Inputs,
    top_k: int,
    question: Question,
    input_key: str | None = None,
    profile: personal.Profile | None = None,
) -> Iterator[Row]:
    """`predict`, one batch at a time."""
    require_at_least(1, top_k=top_k)
    live = models.answering(model) if profile is None else personal.Personal(model, profile)
    shape, question = live.example_shape, question.put_to(live)
    names, values = _gathered(inputs, live, input_key)
    answer: Callable[..., signatures.Outputs]
    if question.needs_items:
        answer = functools.partial(question.answer, live, top_k)
    else:
        answer = live if isinstance(live, models.Exported) else _answerer(live, top_k)
    each = iter(values) if isinstance(values, np.ndarray) else images.decode_each(values, shape)
    size = int(np.clip(_VALUES_IN_A_BATCH // np.prod(shape), 1, 256))
    if question.together and len(names) > (size := MOST_VIEWS):
        raise InputError(f"--together takes at most {size} views of one item, not {len(names)}.")
    with progress.bar("Predicting", len(names), "input") as bar:
        for start in range(0, len(names), size):
            batch = list(itertools.islice(each, size))
            valid = np.array([not isinstance(item, images.Unreadable) for item in batch])
            array = np.zeros((len(batch), *shape), np.float32)
            for row in np.flatnonzero(valid):
                array[row] = as_model_inputs(np.asarray(batch[row]))
            outputs = {key: value.numpy() for key, value in answer(array, valid).items()}
            own = names[start : start + size]
            errors = [item.reason if isinstance(item, images.Unreadable) else "" for item in batch]
            if question.together:
                rows = [questions.of_views(next(as_rows([0], outputs, top_k)), own, errors)]
            else:
                pairs = zip(as_rows(own, outputs, top_k), errors, strict=True)
                rows = [row | {"error": error} if error else row for row, error in pairs]
            yield from map(question.finished, rows)
            bar.update(len(batch))


def _gathered(
    inputs: Any, model: signatures.Model | models.Exported, input_key: str | None
) -> tuple[Sequence[str | int], np.ndarray | list[images.Encoded]]:
    """What to call each of the `Inputs`, and those as an array or as image files."""
    if isinstance(inputs, Examples):
        examples = inputs.with_columns(model.columns)
        inputs = examples.files if examples.is_encoded else examples.store[examples.rows]
    if model.columns and hasattr(inputs, "columns"):  # A DataFrame goes by name, as a table does.
        by_name = {str(name): name for name in inputs.columns}
        if missing := [name for name in model.columns if name not in by_name]:
            raise InputError(f"The data lacks the input column(s) {some(missing)}. Add them.")
        notices.passed_over([name for name in by_name if name not in model.columns], "column(s)")
        inputs = inputs[[by_name[name] for name in model.columns]].to_numpy(float)
    elif hasattr(inputs, "to_numpy"):
        inputs = inputs.to_numpy()
    given: Any = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else inputs
    if len(given) and all(map(archives.is_archive, given)):
        arrays = [archives.read_inputs(path, model.example_shape, input_key) for path in given]
        pairs = zip(given, arrays, strict=True)
        return [f"{p}:{row}" for p, a in pairs for row in range(len(a))], np.concatenate(arrays)
    notices.unused_flags("anything but an .npz file", input_key=input_key)
    if len(given) and not images.is_file(given[0]):
        array = np.asarray(given)
        if array.shape[1:] != model.example_shape:
            raise InputError(
                f"The model takes a batch of shape (n, {str(model.example_shape)[1:]}, "
                f"but got {array.shape}."
            )
        return range(len(array)), array
    if not model.takes_images and len(given):
        tables = [_table(Path(path), model.columns) for path in given]
        return [name for names, _ in tables for name in names], np.concatenate(
            [t for _, t in tables]
        )
    found = [image for item in given for image in _images(item)]
    return [image if isinstance(image, str) else i for i, image in enumerate(found)], found


def _images(item: files.PathLike | images.Encoded) -> Sequence[images.Encoded]:
    if not isinstance(item, str | os.PathLike):
        return [item]
    if os.path.isdir(item):
        if found := [str(path) for path in folders.image_files(Path(item))]:
            return found
        raise InputError(f"There are no images in {item}.")
    if Path(item).suffix.lower() in SHEET_SUFFIXES:
        from ca_keras.data import boxes, sheets, tables  # Only now: they may be slow to import.

        sheet = sheets.read_sheet(files.existing(item, "The manifest"), ["path"])
        sheet.name_unused(["path", *boxes.columns(sheet)])
        return tables.listed_files(sheet)
    return [str(item)]


def _table(path: Path, columns: Sequence[str]) -> tuple[list[str], np.ndarray]:
    if not columns or path.suffix.lower() not in SHEET_SUFFIXES:
        takes = "CSV tables" if columns else ".npz files"
        raise InputError(f"This model takes {takes}, which {path} is not.")
    from ca_keras.data import sheets

    sheet = sheets.read_sheet(files.existing(path, "The table"), columns)
    sheet.name_unused(columns)
    return [f"{path}:{line}" for line in sheet.lines], sheet.numbers(columns)
