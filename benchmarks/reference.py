"""The FP32 model: its ONNX file for camshaft, and the outputs that every contender is held to."""

import torch

from benchmarks.rows import Row
from benchmarks.workspace import Workspace
from zoo.catalogue import find
from zoo.export import export
from zoo.networks import as_tensors, seeded_network


class Reference:
    def __init__(self, model: str, workspace: Workspace, threads: int) -> None:
        torch.set_num_threads(threads)
        self._workspace = workspace
        self._entry = find(model)
        self._network = seeded_network(self._entry)
        if not workspace.onnx(model).exists():
            export(self._entry, self._network, workspace.onnx(model))

    def save_outputs(self, row: Row) -> None:
        torch.backends.cudnn.allow_tf32 = False  # Matrix products are true FP32 by default.
        inputs = as_tensors(self._entry.example_inputs(row.batch))
        with self._workspace.gpu_lock():
            outputs = self._network.cuda()(*(tensor.cuda() for tensor in inputs))
            self._workspace.save_reference(row, [tensor.cpu().numpy() for tensor in outputs])
