"""Turns an ONNX model into a fast, checked, portable GPU engine."""

from camshaft.api import Engine, build, load
from camshaft.core.errors import Error
from camshaft.core.version import __version__

__all__ = ["Engine", "Error", "__version__", "build", "load"]
