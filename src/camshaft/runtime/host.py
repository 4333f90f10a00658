"""Runs a plan's host steps: the nodes that are left to ONNX Runtime, between GPU segments."""

from collections.abc import Iterable, Mapping
from typing import Any

from camshaft.engine.plan import Plan
from camshaft.runtime.sessions import open_for_engine, rejections_explained, run_session


class HostSessions:
    """Any number of threads may use it. A plan without host steps does not import ONNX Runtime."""

    def __init__(self, plan: Plan, outputs: Iterable[str]) -> None:
        """`outputs` names the engine's outputs."""
        from_kernels = {port.name for port in plan.outputs}
        self.outputs = [name for name in outputs if name not in from_kernels]
        self._sessions = [
            open_for_engine(f"node {step.nodes[0]!r}, which has no GPU code,", step.model)
            for step in plan.host_steps
        ]
        self._reads = [[port.name for port in session.get_inputs()] for session in self._sessions]
        needed = set(self.outputs).union(*self._reads)
        needed.update(port.name for step in plan.host_steps for port in step.results)
        self._writes = [
            [port.name for port in s.get_outputs() if port.name in needed] for s in self._sessions
        ]

    def run(self, step: int, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the step's results that anything else needs, by name."""
        feeds = {name: values[name] for name in self._reads[step]}
        with rejections_explained():
            return run_session(self._sessions[step], feeds, self._writes[step])
