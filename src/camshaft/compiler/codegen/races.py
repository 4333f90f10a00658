"""Finds a race that Triton writes for Hopper, which a check of results may miss.

A loop loads tiles ahead into a ring of buffers, and leaves each turn's product running into the next turn.
Where other code reads the tile too, Triton makes the ring one buffer too short for that.
"""

import re
from dataclasses import dataclass

_VALUE = re.compile(r"%\w+")
_DEFINITION = re.compile(r"\s*(%\w+)\S* = ")
_RING = re.compile(r"ttg\.local_alloc : \(\) -> !ttg\.memdesc<(\d+)x")
_LEFT_RUNNING = re.compile(r"ttng\.warp_group_dot_wait .* \{pendings = [1-9]")


@dataclass
class _Ring:
    buffers: int
    loads: int = 0
    """Those before its loop, and the one within. Each must have a buffer that no product is reading."""
    feeds_a_running_product: bool = False


def overwrites_an_operand(gpu_ir: str) -> bool:
    """Whether a kernel, given as Triton's TTGIR, may load over a tile that a product is still reading."""
    rings: list[_Ring] = []
    # Loops and branches reuse each other's names, so a name means its latest definition.
    named: dict[str, _Ring] = {}
    for line in gpu_ir.splitlines():
        if defined := _DEFINITION.match(line):
            named.pop(defined[1], None)
        for ring in (named[value] for value in _VALUE.findall(line) if value in named):
            ring.loads += "copy_global_to_local" in line
            ring.feeds_a_running_product |= bool(_LEFT_RUNNING.search(line))
            if defined and "ttg.memdesc_" in line:
                named[defined[1]] = ring
        if defined and (allocation := _RING.search(line)):
            rings.append(_Ring(int(allocation[1])))
            named[defined[1]] = rings[-1]
    return any(ring.feeds_a_running_product and ring.loads > ring.buffers for ring in rings)
