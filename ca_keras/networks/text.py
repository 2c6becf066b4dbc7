"""Embedding names with SigLIP 2's text tower, so that they can be compared with photos."""

import contextlib
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from ca_keras import progress
from ca_keras.networks import backbones, checkpoints, parts, pretrained, towers
from ca_keras.networks.cache import Cache

MODEL = "siglip2-base"
_TOKENIZER, _BATCH = "tokenizer.model", 16


def part_for(backbone: keras.Model) -> int | None:
    """The joined backbone that was trained beside this text tower, if there is one."""
    weights = pretrained.WEIGHTS[MODEL]._asdict()
    joined = enumerate(parts.parts_of(backbone))
    return next((index for index, part in joined if weights in pretrained.held_by(part)), None)


def words(name: str) -> str:
    """A name as the tower's captions were written: "CocaColaZero_33cl" is "coca cola zero 33cl"."""
    triples = zip(f" {name}", name, f"{name[1:]} ", strict=False)
    spaced = "".join(" " * _starts_a_word(*triple) + triple[1] for triple in triples)
    return " ".join(re.split(r"[-_/\s]+", spaced.lower())).strip()


def embed(names: Sequence[str]) -> np.ndarray:
    """`[names, width]` at length one. The feature cache keeps them."""
    captions = [f"a photo of {words(name)}." for name in names]
    keys = {text: hashlib.sha256(text.encode()).digest()[:16] for text in captions}
    revision = pretrained.WEIGHTS[MODEL].revision
    with contextlib.closing(Cache(f"text-{revision}", np.ones(1))) as cache:
        known = cache.get(list(keys.values()))
        if new := [text for text, key in keys.items() if key not in known]:
            with backbones.fetching(MODEL):
                folder = pretrained.downloaded(MODEL, (*checkpoints.FILES, _TOKENIZER))
                vectors = through_tower(folder, new)
            fresh = {keys[text]: own.tobytes() for text, own in zip(new, vectors, strict=True)}
            cache.put(fresh)
            known |= fresh
    return np.array([np.frombuffer(known[keys[text]], np.float32) for text in captions])


def through_tower(folder: Path, texts: Sequence[str]) -> np.ndarray:
    """What the text tower of a checkpoint makes of these texts."""
    import sentencepiece  # Only now, since these two are optional.
    from safetensors import safe_open

    with backbones.in_full_precision():
        tower = towers.siglip_text(folder)
    tokenizer = sentencepiece.SentencePieceProcessor(str(folder / _TOKENIZER))
    # The table of tokens is two thirds of the tower, so only the rows that are needed are read.
    table = safe_open(folder / checkpoints.FILES[1], "np").get_slice(
        "text_model.embeddings.token_embedding.weight"
    )
    run = tf.function(tower, input_signature=[tf.TensorSpec(tower.input_shape)], autograph=False)
    length, found = tower.input_shape[1], []
    with progress.bar("Embedding names", len(texts), "name") as bar:
        for start in range(0, len(texts), _BATCH):
            some = tokenizer.encode(list(texts[start : start + _BATCH]))
            tokens = np.full((len(some), length), tokenizer.pad_id())
            for row, own in zip(tokens, some, strict=True):
                row[: len(own) + 1] = [*own[: length - 1], tokenizer.eos_id()]
            used, places = np.unique(tokens, return_inverse=True)
            rows = np.concatenate([table[token : token + 1] for token in used.tolist()])
            found.append(run(rows[places.reshape(tokens.shape)]).numpy())
            bar.update(len(some))
    return np.concatenate(found)


def _starts_a_word(before: str, letter: str, after: str) -> bool:
    if before.islower():
        return letter.isupper() or letter.isdigit()
    return before.isupper() and letter.isupper() and after.islower()
