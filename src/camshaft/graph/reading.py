"""From a file to a `ModelProto`, saying what the file is when it is not a model."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from camshaft.core.errors import FileError, ModelError
from camshaft.engine.file import MAGIC

_EXPORT_AGAIN = "Export the model to ONNX again, or copy the file again if it was cut short."
_FROM_PYTORCH = "Export the model with torch.onnx.export, and build from the .onnx file."
_LOOKALIKES = {
    MAGIC: ("a camshaft engine", "Run it as it is, or build from the ONNX file that it came from."),
    b"version https://git-lfs": ("a Git LFS pointer", "Fetch the real file with `git lfs pull`."),
    b"PK\x03\x04": ("a PyTorch checkpoint or another zip archive", _FROM_PYTORCH),
    b"\x80\x02": ("a PyTorch checkpoint or another pickle", _FROM_PYTORCH),
    b"\x80\x04": ("a PyTorch checkpoint or another pickle", _FROM_PYTORCH),
    b"\x89HDF": ("a Keras or other HDF5 file", "Convert the model with tf2onnx."),
    b"ftrt": ("a TensorRT engine", "Build from the ONNX file that it came from."),
    b"<!DOCTYPE": ("a web page", "Download the model again from its direct link."),
}


def read_model_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise FileError(f"The model {path} does not exist.", "Give the path of an .onnx file.") from None
    except IsADirectoryError:
        inside = min(path.glob("*.onnx"), default=None)
        example = f", such as {inside}" if inside else ""
        raise FileError(f"{path} is a folder.", f"Give the path of an .onnx file{example}.") from None
    except OSError as error:
        raise FileError(
            f"Cannot read {path}: {error.strerror or error}.", "Give an .onnx file that you may read."
        ) from error


def is_model(proto: onnx.ModelProto) -> bool:
    """Protocol buffers have no magic number, and parse many other files as a model with no graph."""
    return bool(proto.HasField("graph") and proto.ir_version > 0)


def parse_model(content: bytes, name: str) -> onnx.ModelProto:
    """The model in `content`. Messages call it `name`."""
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        proto = onnx.ModelProto()
    if is_model(proto):
        return proto
    if not content:
        raise ModelError(f"{name} is empty.", _EXPORT_AGAIN)
    for magic, (kind, remedy) in _LOOKALIKES.items():
        if magic in content[: len(magic) + 1]:
            raise ModelError(f"{name} is {kind}, not an ONNX model.", remedy)
    if name.lower().endswith((".etlt", ".tlt")):
        raise ModelError(
            f"{name} is an encrypted TAO model, which camshaft cannot read.",
            "Export the checkpoint again with TAO 5 or later, which writes ONNX.",
        )
    raise ModelError(f"{name} is not an ONNX model.", _EXPORT_AGAIN)
