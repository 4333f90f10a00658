"""The CPU back end: ONNX Runtime on the engine's portable graph."""

from collections.abc import Mapping

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.shapes import Sizes
from camshaft.engine.contents import Contents
from camshaft.runtime.sessions import open_for_engine, rejections_explained, run_session
from camshaft.runtime.sharing import shared


class CpuRunner:
    def __init__(self, contents: Contents) -> None:
        graph = contents.portable if contents.cpu_graph is None else contents.cpu_graph
        self._session = shared(
            contents, "cpu", lambda: open_for_engine("this engine", graph, contents.portable_weights)
        )
        self._dtypes = {info.name: info.dtype.numpy for info in contents.inputs}

    def run(self, inputs: Mapping[str, Array], profile: int, sizes: Sizes) -> dict[str, Array]:
        feeds = {name: np.asarray(array, self._dtypes[name], order="C") for name, array in inputs.items()}
        with rejections_explained():
            return run_session(self._session, feeds)

    def close(self) -> None:
        """The session belongs to the engine, so there is nothing to release."""
