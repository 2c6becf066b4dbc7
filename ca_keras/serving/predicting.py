"""`predict`: answers for files, folders, sheets or arrays, through the server's signatures."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ca_keras import files, progress
from ca_keras.data import images
from ca_keras.errors import InputError, require_at_least
from ca_keras.serving import models, personal, questions, scene_predicting
from ca_keras.serving.inputs import Inputs, batches, gathered
from ca_keras.serving.of_catalog import MOST_VIEWS
from ca_keras.serving.questions import Question
from ca_keras.serving.rows import Row, as_rows

_VALUES_IN_A_BATCH = 16 * 224 * 224 * 3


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
    scene: bool = False,
    draw: files.PathLike | None = None,
) -> list[Row]:
    """One answer per input, in order. One that is unreadable or in other units fails no other.

    Args:
        model: A predictor or a catalogue, or the path of either or of an export.
        inputs: Image files as paths or bytes, folders of them, or CSV manifests with a `path`
            column. For a model of table rows, CSV tables. Or an array of decoded inputs, or
            `.npz` files that hold one. A picture may also be an open file, a PIL image or an
            array of any size.
        top_k: How many classes to list, or fewer if the model or its export has fewer.
        input_key: The array of an `.npz` file. By default the only one of the model's shape.
        profile: For an export, the person to answer for: what `make_profile` gave, or its file.
        among: The only products that the labels may be. Like the next three, it needs a catalogue
            or its export. A photo of another product is not accepted.
        expect: A product. Each answer says in `matches` whether it is accepted, and is that one.
        together: Takes the inputs as `views` of one item, and gives one answer.
        explain: Adds the `neighbours`, the enrolled photos that decided between the first labels.
        scene: Finds and names every product in each photo, for a catalogue that has a finder.
        draw: With `scene`, a folder in which to save each photo with its boxes.

    Returns:
        For each input its name or number as `input`, and `valid`. Then `labels` and `scores` with
        the best first, or a regressor's `value`, a list. A catalogue adds `known`, the first
        label's `details`, the `confidence` that it is right, whether the catalogue is `calibrated`,
        and whether to `accept` the label, which needs a calibration. A scene has `counts` by
        label and `items`, the most prominent first, each such an answer with its `box`.
    """
    question = Question(among, expect, together, explain, scene, draw)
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
    served = (
        models.answering(model, top_k, question.scene)
        if profile is None
        else personal.export_of(model)
    )
    question = question.put_to(served)
    ask = question.asker(served) if profile is None else personal.asker(served, profile)
    names, values = gathered(inputs, served, input_key)
    if question.scene:
        yield from scene_predicting.stream(served, names, values, top_k, question.draw)
        return
    size = int(np.clip(_VALUES_IN_A_BATCH // np.prod(served.example_shape), 1, 256))
    if question.together and len(names) > (size := MOST_VIEWS):
        raise InputError(f"--together takes at most {size} views of one item, not {len(names)}.")
    each_name, each_value = iter(names), iter(values)
    uses_cache = served.through_cache and isinstance(values, list) and not question.needs_items
    with progress.bar("Predicting", len(names), "input") as bar:
        for batch, errors in batches(values, served, size, not question.together):
            own = list(itertools.islice(each_name, len(batch)))
            if uses_cache:  # It knows a photo by its own file, and not by the PNG that is sent.
                given = np.fromiter(each_value, object, len(batch))
                outputs = {key: rows.numpy() for key, rows in served.through_cache(given).items()}
            else:
                outputs = ask(batch)
            # An item's answer tells only how many of its views could be read.
            valid = outputs["views"] == len(batch) if question.together else outputs["valid"]
            doubts = np.flatnonzero(~np.broadcast_to(valid, len(batch)) & (batch.dtype == object))
            for row, found in zip(
                doubts, images.decode_each(batch[doubts], (8, 8, 3)), strict=True
            ):
                if isinstance(found, images.Unreadable):
                    errors[row] = errors[row] or found.reason
            if question.together:
                rows = [questions.of_views(next(as_rows([0], outputs, top_k)), own, errors)]
            else:
                pairs = zip(as_rows(own, outputs, top_k), errors, strict=True)
                rows = [row | {"error": error} if error else row for row, error in pairs]
            yield from map(question.finished, rows)
            bar.update(len(batch))
