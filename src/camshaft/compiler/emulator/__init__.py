"""Runs a real plan without a GPU: its arena, its launch order and its generated kernels."""

from camshaft.compiler.emulator.runner import EmulatedRunner

__all__ = ["EmulatedRunner"]
