"""A signature's outputs as one plain dictionary for each input."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

Row = dict[str, Any]


def as_rows(
    names: Iterable[str | int], outputs: Mapping[str, np.ndarray], top_k: int | None = None
) -> Iterator[Row]:
    """Every output keeps its name. Only a few change their form, and none needs to be listed."""
    for index, name in enumerate(names):
        valid = bool(outputs["valid"][index])
        own = {key: _plain(outputs[key][index : index + 1].tolist()[0]) for key in sorted(outputs)}
        row: Row = {"input": name, "valid": valid}
        for key, value in own.items():
            # Empty texts only fill a list up.
            is_list = isinstance(value, list)
            row[key] = [item for item in value if valid and item != ""] if is_list else value
        if "labels" in row:
            row["labels"] = row["labels"][:top_k]
            row["scores"] = row["scores"][: len(row["labels"])]
        if isinstance(own.get("decision"), list):  # serve_examples wraps each bare text.
            row["decision"] = own["decision"][0]
        if "details" in row:
            row["details"] = json.loads(own["details"][0] or "{}")
        if "choice_details" in row:
            row["choice_details"] = list(map(json.loads, row["choice_details"]))
        if "neighbours" in row:
            nearest = zip(row["labels"], row["neighbours"], row.pop("similarities"), strict=False)
            row["neighbours"] = [
                {"photo": photo, "product": label, "similarity": similarity}
                for label, *pairs in nearest
                for photo, similarity in zip(*pairs, strict=True)
                if photo
            ]
        yield row


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value
