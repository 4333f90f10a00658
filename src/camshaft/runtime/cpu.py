"""The CPU back end: ONNX Runtime on the engine's portable graph."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from camshaft.core.dtypes import Array, DType
from camshaft.core.errors import DeviceError, InputError
from camshaft.core.shapes import Sizes
from camshaft.engine.contents import Contents
from camshaft.runtime.sharing import shared

if TYPE_CHECKING:
    import onnxruntime

_FATAL_ONLY = 4  # Failures reach us as exceptions, so its own log would only repeat them.
_ONNX_BFLOAT16 = 16


def open_session(model: bytes | str, *, optimise: bool = True) -> onnxruntime.InferenceSession:
    """A CPU session for a serialised model or a path. ONNX Runtime's own errors pass through."""
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError(
            "Running on the CPU needs ONNX Runtime, which is not installed.", "Run `pip install onnxruntime`."
        ) from error

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # On processors without VNNI, INT8 products saturate unless this is set.
    options.add_session_config_entry("session.x64quantprecision", "1")
    # Between runs, its threads would otherwise spin on the cores that decode the next batch.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )


def run_session(session: onnxruntime.InferenceSession, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Every output by name. Unlike `session.run`, this takes and gives bfloat16."""
    names = list(dict.fromkeys(output.name for output in session.get_outputs()))
    if all(port.type != "tensor(bfloat16)" for port in (*session.get_inputs(), *session.get_outputs())):
        return dict(zip(names, session.run(names, dict(inputs)), strict=True))
    values = session.run_with_ort_values(names, {name: _to_value(array) for name, array in inputs.items()})
    return dict(zip(names, map(_to_array, values), strict=True))


def _to_value(array: Array) -> onnxruntime.OrtValue:
    from onnxruntime import OrtValue

    array = np.asarray(array, order="C")
    if array.dtype.name == DType.BFLOAT16:
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _ONNX_BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _to_array(value: onnxruntime.OrtValue) -> Array:
    if value.element_type() != _ONNX_BFLOAT16:
        return np.array(value.numpy())
    array = np.empty(value.shape(), DType.BFLOAT16.numpy)
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


class CpuRunner:
    def __init__(self, contents: Contents) -> None:
        self._session = shared(contents, "cpu", lambda: _open_portable(contents))
        self._dtypes = {info.name: info.dtype.numpy for info in contents.inputs}

    def run(self, inputs: Mapping[str, Array], profile: int, sizes: Sizes) -> dict[str, Array]:
        feeds = {name: np.asarray(array, self._dtypes[name], order="C") for name, array in inputs.items()}
        try:
            return run_session(self._session, feeds)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise InputError(
                f"The model rejected these inputs: {_gist(error)}",
                "Check that their sizes suit the model, and that any indices in them are in range.",
            ) from error

    def close(self) -> None:
        """The session belongs to the engine, so there is nothing to release."""


def _open_portable(contents: Contents) -> onnxruntime.InferenceSession:
    model = bytes(contents.portable.read())
    try:
        return open_session(model)
    except DeviceError:
        raise
    except Exception as error:
        raise DeviceError(
            f"ONNX Runtime cannot run this engine on the CPU: {_gist(error)}",
            "Run it on a GPU, or upgrade onnxruntime.",
        ) from error


def _gist(error: Exception) -> str:
    """ONNX Runtime's message without its status code and the C++ location that raised it."""
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    message = re.sub(r"\S+\.(?:cc|h):\d+ .*? was false\. ", "", message)
    return " ".join(message.split())
