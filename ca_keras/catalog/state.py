"""What a catalogue keeps one of: its settings, its fit and its calibration."""

import io
import json
import sqlite3
from typing import Any, NamedTuple

import numpy as np

from ca_keras.recognition.decision import Calibration
from ca_keras.recognition.weights import Fit


class Layout(NamedTuple):
    """What the stored embeddings are.

    Attributes:
        backbone: The digest of the backbone's file, if it was recorded.
        precision: The NumPy type of a stored feature.
        widths: The width of each vector that the metric treats apart, unless there is just one.
        patches: How many patches a photo has, and how many bytes each.
        text_part: The joined backbone whose features can be compared with names, if any can.
        tuned: The joined backbone that has tuned f and g, and how many features they add to those.
    """

    backbone: str = ""
    precision: str = "<f4"
    widths: tuple[int, ...] = ()
    patches: tuple[int, int] = (0, 0)
    text_part: int | None = None
    tuned: tuple[int, int] = (0, 0)


class State:
    """The tables of one row, within a transaction."""

    def __init__(self, connection: sqlite3.Connection, prefix: str = "") -> None:
        self._sql, self._calibration = connection, f"{prefix}calibration"

    def revision(self) -> int:
        """A number that every change raises."""
        return self._value("number", "revision")

    def settings(self) -> dict[str, Any]:
        """What the catalogue was built with."""
        return json.loads(self._value("settings", "state"))

    def layout(self) -> Layout:
        """How the embeddings are stored."""
        return Layout(**json.loads(self._value("layout", "state")))

    def fitted_products(self) -> int:
        """How many products there were at the last fit."""
        return self._value("fitted_products", "state")

    def fit(self) -> Fit:
        """What the recogniser has learned. It is empty if it is damaged."""
        return unpacked(self._value("arrays", "fit"))

    def set_fit(self, fit: Fit, products: int) -> None:
        """Replaces what the recogniser has learned."""
        self._replace("arrays", "fit", packed(fit))
        query = "UPDATE state SET fitted_products = ?1 WHERE fitted_products != ?1"
        self._sql.execute(query, [products])

    def blanks(self) -> Fit:
        """The `features` of pictures of nothing, if there are any."""
        return unpacked(self._value("arrays", "blanks"))

    def set_blanks(self, features: np.ndarray) -> None:
        """Replaces those."""
        self._replace("arrays", "blanks", packed({"features": features}))
        self.outdate()

    def calibration(self) -> Calibration | None:
        """What held-back photos showed, if any were given."""
        entries = self._value("entries", self._calibration)
        return entries and Calibration(**json.loads(entries))

    def set_calibration(self, calibration: Calibration) -> None:
        """Replaces the calibration."""
        self._replace("entries", self._calibration, json.dumps(calibration._asdict()))

    def outdate(self) -> None:
        """Notes that the answers are no longer those that were calibrated."""
        for own, found in self._calibrations():
            own.set_calibration(found._replace(outdated=True, failure=""))

    def relabel_bias(self, old: str, new: str) -> None:
        """Lets a product keep what the calibrations have learned of it, under another label."""
        for own, found in self._calibrations():
            if old in (biases := dict(found.biases)):
                biases[new] = biases.pop(old)
                own.set_calibration(found._replace(biases=biases))

    def finder(self) -> tuple[str, Fit] | None:
        """The digest of the finder's network and its fitted weights, if there is a finder."""
        digest = self._value("network", "finder")
        return digest and (digest, unpacked(self._value("arrays", "finder")))

    def set_finder(self, digest: str, weights: Fit) -> None:
        """Replaces the finder."""
        self._sql.execute("REPLACE INTO finder VALUES (1, ?, ?)", [digest, packed(weights)])

    def _calibrations(self) -> list[tuple["State", Calibration]]:
        """Those of framed photos and of scenes that there are, each with where it is kept."""
        both = State(self._sql), State(self._sql, "scene_")
        return [(own, found) for own in both if (found := own.calibration())]

    def _value(self, column: str, table: str) -> Any:
        return (self._sql.execute(f"SELECT {column} FROM {table}").fetchone() or [None])[0]

    def _replace(self, column: str, table: str, value: object) -> None:
        if value != self._value(column, table):
            self._sql.execute(f"REPLACE INTO {table} VALUES (1, ?)", [value])


def packed(fit: Fit) -> bytes:
    """Named arrays as an `.npz` file."""
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **fit)
    return content.getvalue()


def unpacked(content: bytes | None) -> Fit:
    """The arrays that were `packed`, or none if they are damaged."""
    try:
        return dict(np.load(io.BytesIO(content or b""), allow_pickle=False))
    except Exception:  # zipfile and NumPy each raise several kinds.
        return {}
