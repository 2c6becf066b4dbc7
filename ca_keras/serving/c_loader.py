"""TensorFlow's C++ SavedModel loader, with XLA disabled as in TF Serving.

This file runs as a script, in a process that imports neither TensorFlow's Python nor ca_keras.
It takes a pickled job from its parent on standard input, and writes the answers to a file.
"""

import ctypes
import pickle
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

_FLOAT, _STRING = 1, 7
_NUMBERS = {_FLOAT: "f4", 2: "f8", 3: "i4", 9: "i8", 10: "?"}
_STRING_SLOT = 24
_P = c_void_p
_DECLARATIONS: dict[str, list[Any]] = {  # The result's type, then the arguments'.
    "TF_NewStatus": [_P],
    "TF_DeleteStatus": [None, _P],
    "TF_GetCode": [c_int, _P],
    "TF_Message": [c_char_p, _P],
    "TF_NewGraph": [_P],
    "TF_NewSessionOptions": [_P],
    "TF_LoadSessionFromSavedModel": [_P, _P, _P, c_char_p, POINTER(c_char_p), c_int, _P, _P, _P],
    "TF_SessionListDevices": [_P, _P, _P],
    "TF_DeviceListCount": [c_int, _P],
    "TF_DeviceListType": [c_char_p, _P, c_int, _P],
    "TF_GraphOperationByName": [_P, _P, c_char_p],
    "TF_SessionRun": [None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P],
    "TF_AllocateTensor": [_P, c_int, POINTER(c_int64), c_int, c_size_t],
    "TF_DeleteTensor": [None, _P],
    "TF_TensorData": [_P, _P],
    "TF_TensorType": [c_int, _P],
    "TF_TensorByteSize": [c_size_t, _P],
    "TF_NumDims": [c_int, _P],
    "TF_Dim": [c_int64, _P, c_int],
    "TF_StringInit": [None, _P],
    "TF_StringCopy": [None, _P, c_char_p, c_size_t],
    "TF_StringDealloc": [None, _P],
    "TF_StringGetDataPointer": [_P, _P],
    "TF_StringGetSize": [c_size_t, _P],
}


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Session:
    """A loaded model. `run` may be called from several threads, and raises `RuntimeError`.

    Args:
        libraries: The paths of TensorFlow's framework and C++ libraries, in that order.
        version: The SavedModel's folder.
        signatures: For each signature, the tensor names of its inputs and of its outputs, by key.
    """

    def __init__(self, libraries: list[str], version: str, signatures: dict[str, Any]) -> None:
        *_, self._c = (ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in libraries)
        for name, (result, *arguments) in _DECLARATIONS.items():
            function = getattr(self._c, name)
            function.restype, function.argtypes = result, arguments
        self._c["_ZN10tensorflow21DisableXlaCompilationEv"]()
        self._signatures, self._graph = signatures, self._c.TF_NewGraph()
        options, tags = self._c.TF_NewSessionOptions(), (c_char_p * 1)(b"serve")
        arguments = [options, None, version.encode(), tags, 1, self._graph, None]
        self._session = self._checked("TF_LoadSessionFromSavedModel", *arguments)

    def devices(self) -> list[str]:
        """The kinds of device that the session has."""
        listed = self._checked("TF_SessionListDevices", self._session)
        count = self._c.TF_DeviceListCount(listed)
        return [self._checked("TF_DeviceListType", listed, i).decode() for i in range(count)]

    def run(self, signature: str, request: Any) -> dict[str, np.ndarray]:
        """Answers a signature's inputs by name, or its only one: `float32`, or arrays of bytes."""
        sources, wanted = self._signatures[signature]
        values = [request[key] for key in sources] if isinstance(request, dict) else [request]
        given = (c_void_p * len(values))(*map(self._tensor, values))
        results = (c_void_p * len(wanted))()
        inputs = [self._named(list(sources.values())), given, len(values)]
        outputs = [self._named(list(wanted.values())), results, len(wanted)]
        try:
            self._checked("TF_SessionRun", self._session, None, *inputs, *outputs, None, 0, None)
            return {key: self._array(result) for key, result in zip(wanted, results, strict=True)}
        finally:
            for tensor, value in zip(given, values, strict=True):
                for slot in self._slots(tensor) if value.dtype == object else ():
                    self._c.TF_StringDealloc(slot)
            for tensor in filter(None, (*given, *results)):
                self._c.TF_DeleteTensor(tensor)

    def _checked(self, name: str, *arguments: Any) -> Any:
        status = self._c.TF_NewStatus()
        try:
            result = getattr(self._c, name)(*arguments, status)
            if self._c.TF_GetCode(status):
                raise RuntimeError(self._c.TF_Message(status).decode(errors="replace"))
            return result
        finally:
            self._c.TF_DeleteStatus(status)

    def _named(self, names: list[str]) -> Any:
        pairs = (name.encode().split(b":") for name in names)
        find = self._c.TF_GraphOperationByName
        return (_Output * len(names))(*(_Output(find(self._graph, op), int(i)) for op, i in pairs))

    def _tensor(self, value: np.ndarray) -> int:
        kind, size = (_STRING, _STRING_SLOT) if value.dtype == object else (_FLOAT, 4)
        shape = (c_int64 * value.ndim)(*value.shape)
        tensor = self._c.TF_AllocateTensor(kind, shape, value.ndim, size * value.size)
        if kind == _FLOAT:
            content = value.astype(np.float32).tobytes()
            ctypes.memmove(self._c.TF_TensorData(tensor), content, len(content))
        else:
            for slot, text in zip(self._slots(tensor), value.flat, strict=True):
                self._c.TF_StringInit(slot)
                self._c.TF_StringCopy(slot, text, len(text))
        return tensor

    def _array(self, tensor: int) -> np.ndarray:
        c, kind = self._c, self._c.TF_TensorType(tensor)
        shape = [c.TF_Dim(tensor, axis) for axis in range(c.TF_NumDims(tensor))]
        if kind == _STRING:
            spans = (
                (c.TF_StringGetDataPointer(s), c.TF_StringGetSize(s)) for s in self._slots(tensor)
            )
            return np.array([ctypes.string_at(*span) for span in spans], object).reshape(shape)
        content = ctypes.string_at(c.TF_TensorData(tensor), c.TF_TensorByteSize(tensor))
        return np.frombuffer(content, _NUMBERS[kind]).reshape(shape)

    def _slots(self, tensor: int | None) -> range:
        start = self._c.TF_TensorData(tensor) or 0
        return range(start, start + self._c.TF_TensorByteSize(tensor), _STRING_SLOT)


def _main(answers: Path) -> None:
    model, requests = pickle.load(sys.stdin.buffer)
    result: Any
    try:
        session = Session(**model)
        result = session.devices(), [session.run(*request) for request in requests]
    except RuntimeError as error:
        result = str(error)
    answers.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
