"""Turns an ONNX model into a fast, checked, portable GPU engine."""

from camshaft.api import Engine, build, default_device, load
from camshaft.core.errors import Error
from camshaft.core.version import __version__

__all__ = ["Engine", "Error", "__version__", "build", "default_device", "load"]
