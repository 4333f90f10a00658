"""Finds a race that Triton writes for Hopper, which a check of results may miss.

A loop loads tiles ahead into a ring of buffers, and leaves each turn's product running into the next turn.
Where other code reads the tile too, Triton makes the ring one buffer too short for that.
"""

import re

_RING = re.compile(r"(%\w+) = ttg\.local_alloc : \(\) -> !ttg\.memdesc<(\d+)x")
_VIEW = re.compile(r"(%\w+) = ttg\.memdesc_\w+ (%\w+)")
_LEFT_RUNNING = re.compile(r"ttng\.warp_group_dot_wait (.*) \{pendings = [1-9]")
_READ = re.compile(r"ttg\.local_load (%\w+)")


def overwrites_an_operand(gpu_ir: str, stages: int) -> bool:
    """Whether a kernel, given as Triton's TTGIR, may load over a tile that a product is still reading."""
    lengths = {ring: int(length) for ring, length in _RING.findall(gpu_ir)}
    viewed = dict(_VIEW.findall(gpu_ir))

    def rings_of(values: list[str]) -> set[str]:
        while viewed.keys() & values:
            values = [viewed.get(value, value) for value in values]
        return lengths.keys() & values

    operands = rings_of([value for wait in _LEFT_RUNNING.findall(gpu_ir) for value in wait.split(", ")])
    needed = max([stages, *(lengths[ring] for ring in operands)])
    return any(lengths[ring] < needed for ring in operands & rings_of(_READ.findall(gpu_ir)))
