"""Walks a plan's launches as the CUDA runtime does, with host memory for the GPU's."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.codegen.source import generate
from camshaft.compiler.emulator.interpreter import interpret
from camshaft.compiler.pipeline import CompileOptions, compile_for_emulator
from camshaft.core.dtypes import Array
from camshaft.core.shapes import Sizes, concrete
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Buffer, Plan, Space
from camshaft.runtime.schedule import schedule

_POISON = 0xFF
"""NaN in every float type, so that a read of dead or unwritten memory shows in the result."""


class EmulatedRunner:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._plans = {plan.profile: plan for plan in contents.plans}

    def run(self, inputs: Mapping[str, Array], profile: int, sizes: Sizes) -> dict[str, Array]:
        if profile not in self._plans:
            model = ir.from_proto(onnx.load_from_string(bytes(self._contents.portable.read())))
            options = CompileOptions(allow_tf32=self._contents.precision == "tf32")
            self._plans[profile] = compile_for_emulator(
                model, self._contents.profiles[profile], profile, options
            )
        return emulate(self._plans[profile], inputs, sizes)

    def close(self) -> None:
        self._plans.clear()


def emulate(plan: Plan, inputs: Mapping[str, Array], sizes: Sizes) -> dict[str, Array]:
    calls = schedule(plan, sizes)
    outputs = {port.name: np.empty(concrete(port.shape, sizes), port.dtype.numpy) for port in plan.outputs}
    arena, counters = np.empty(plan.arena_bytes, np.uint8), np.zeros(plan.counter_bytes, np.uint8)
    for fresh in (arena, *outputs.values()):
        _bytes_of(fresh).fill(_POISON)

    def memory_of(buffer: Buffer) -> Array:
        match buffer.space:
            case Space.INPUT:
                return _bytes_of(np.ascontiguousarray(inputs[plan.inputs[buffer.place].name]))
            case Space.OUTPUT:
                return _bytes_of(outputs[plan.outputs[buffer.place].name])
            case Space.WEIGHT:
                return np.frombuffer(plan.weights[buffer.place].read(), np.uint8)
        return (arena if buffer.space is Space.ARENA else counters)[
            buffer.place : buffer.place + buffer.nbytes
        ]

    memory = [memory_of(buffer) for buffer in plan.buffers]
    last_call = {number: call for call in calls for number in call.buffers}
    for call in calls:
        source = generate(definition_of(plan.programs[call.program]))
        interpret(source, call.blocks, [memory[number] for number in call.buffers], call.symbols)
        for number in call.buffers:
            if last_call[number] is call and plan.buffers[number].space is Space.ARENA:
                memory[number].fill(_POISON)
    return outputs


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
