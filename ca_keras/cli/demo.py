"""`ca-keras demo`: the main job, and a small catalogue, on built-in data."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image

import ca_keras as ca
from ca_keras import files
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.errors import log

_WAYS, _SHOTS, _QUERIES = 5, 3, 5


def _define(values: Flags) -> None:
    flags.DEFINE_string("out", "demo", "The folder for what the demo makes.", values)
    flags.DEFINE_integer("iterations", None, "Overrides the preset's.", flag_values=values)


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.data.contexts import group_rows
    from ca_keras.evaluation import pictures
    from ca_keras.serving.exporting import serving_command

    out = Path(values.out)
    files.require_unused(out, "--out", ["*"] if (out / "run").is_dir() else [])
    with files.claimed(out, wait=False):
        log.info("1/4 Meta-training on glyphs, with some scripts held out.")
        glyphs = ca.load_dataset("glyphs")
        run = ca.train(glyphs, out / "run", iterations=values.iterations, baselines=False)
        score = ca.evaluate(run, episodes=200, baselines=False)

        log.info("2/4 Adapting to %d characters of the unseen scripts.", _WAYS)
        unseen = run.test_examples
        episode = ca.Episodes(unseen, _WAYS, _SHOTS, _QUERIES, meta_batch=1).batch(0)
        support, queries = (
            unseen.take(episode[f"{role}_rows"][0]) for role in ("support", "query")
        )
        _save_images(support, out / "support")
        _save_images(queries, out / "queries")
        predictor = run.adapt(ca.read_examples(out / "support"))
        predictor.save(out / "model.keras")
        answers = ca.predict(predictor, queries)
        pictures.draw_episode(support, queries, out / "predictions.png", answers)

        log.info("3/4 Exporting for TF Serving.")
        exported = ca.export(predictor, out / "export")

        log.info("4/4 Enrolling every unseen character in a catalogue, from five drawings each.")
        shutil.rmtree(out / "catalog", ignore_errors=True)
        rows = group_rows(unseen.labels)
        enrolled = unseen.take(np.concatenate([some[:5] for some in rows]))
        catalog = ca.Catalog.build(enrolled, out / "catalog", backbone=predictor.network.layers[0])
        recognised = catalog.evaluate(unseen.take(np.concatenate([some[5:] for some in rows])))
    lines = [
        f"On unseen scripts: {score}",
        f"In a catalogue of {len(rows)} unseen characters: accuracy {recognised['accuracy']:.1%}",
        f"Picture: {out / 'predictions.png'}",
        f"Try: ca-keras predict --model={out / 'model.keras'} {out / 'queries'}",
        f"Export: {exported['path']}. To serve it:",
        serving_command(out / "export"),
    ]
    made = {"picture": str(out / "predictions.png"), "export": exported["path"]}
    return Result({**score.as_dict(), "catalog_accuracy": recognised["accuracy"], **made}, lines)


def _save_images(examples: ca.Examples, folder: Path) -> None:
    for index, row in enumerate(examples.rows):
        name = examples.class_names[examples.labels[index]]
        with files.atomic(folder / name / f"{row}.png") as scratch:
            Image.fromarray(examples.store[row, ..., 0]).save(scratch)


DEMO = Command(_define, _run)
