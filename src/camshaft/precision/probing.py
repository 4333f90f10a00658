"""Runs a graph on samples, to see its outputs or the tensors inside it."""

import contextlib
from collections.abc import Callable, Collection, Iterator

import onnx_ir as ir

from camshaft.core.errors import UnsupportedError
from camshaft.graph.cleaning import tidy
from camshaft.graph.packing import pack
from camshaft.precision.for_cpu import respelt_for_cpu
from camshaft.precision.samples import Feed
from camshaft.runtime.sessions import gist, open_session, rejections_explained, run_session

Run = Callable[[Feed], Feed]
Backend = Callable[[ir.Model], contextlib.AbstractContextManager[Run]]


@contextlib.contextmanager
def on_cpu(model: ir.Model) -> Iterator[Run]:
    try:
        session = open_session(*pack(respelt_for_cpu(model) or model))
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise UnsupportedError(
            f"The model cannot be run on sample data, because ONNX Runtime refuses it: {gist(error)}",
            "Export it with standard operators, or build it without sample data.",
        ) from error

    def run(feed: Feed) -> Feed:
        with rejections_explained():
            return run_session(session, feed)

    yield run


def showing(model: ir.Model, names: Collection[str]) -> ir.Model:
    """A copy whose outputs are the named tensors."""
    model = model.clone()
    values = [value for node in model.graph for value in node.outputs if value.name in names]
    model.graph.outputs.clear()
    model.graph.outputs.extend(values)
    for value in values:
        value.shape = None  # A stale size would be taken as a fact.
    tidy(model)
    return model
