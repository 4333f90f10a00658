"""A process that compiles kernels: a JSON request on each line in, a JSON reply on each line out.

It is a program of its own because `multiprocessing` would import the user's main script again.
"""

import base64
import json
import os
import re
import sys
from typing import Any

from camshaft.compiler.codegen.loading import load_function
from camshaft.compiler.codegen.races import overwrites_an_operand

_TENSOR_MEMORY_COLUMNS = 512


def compile_request(request: dict[str, Any]) -> dict[str, Any]:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.language.extra import libdevice

    namespace = {"jit": triton.jit, "tl": triton.language, "libdevice": libdevice}
    namespace["STARTS_EARLY"] = triton.language.constexpr(request["capability"] >= 90)
    function = load_function(request["name"], request["text"], namespace)
    signature: dict[str, str] = request["signature"]
    aligned = {
        (position,): [["tt.divisibility", request["alignment"]]]
        for position, kind in enumerate(signature.values())
        if kind.startswith("*")
    }
    kernel = triton.compile(
        triton.compiler.ASTSource(function, signature, attrs=aligned),
        target=GPUTarget("cuda", request["capability"], 32),
        # From Triton 3.10, multiplies and adds are fused only on request.
        options={"num_warps": request["warps"], "num_stages": request["stages"], "enable_fp_fusion": True},
    )
    if kernel.metadata.global_scratch_size > request.get("scratch_bytes", 0):
        raise RuntimeError("the kernel needs more of Triton's own scratch memory than it is given")
    # Triton checks this only in its own launcher.
    if (columns := kernel.metadata.tmem_size or 0) > _TENSOR_MEMORY_COLUMNS:
        raise RuntimeError(f"the kernel needs {columns} columns of tensor memory")
    if overwrites_an_operand(kernel.asm["ttgir"]):
        raise RuntimeError(
            "a loop passes a loaded tile to tl.dot and also uses it otherwise, and this Triton would "
            "overwrite the tile too early unless the loop has one stage"
        )
    # Triton appends hidden pointers, and how many differs between releases.
    entry = re.search(r"\.entry\s+\w+\s*\((.*?)\)", kernel.asm["ptx"], re.DOTALL)
    assert entry is not None
    widths = [int(bits) for bits in re.findall(r"\.param\s+\.[a-z](\d+)", entry[1])]
    expected = [64 if kind.startswith("*") else 32 for kind in signature.values()]
    hidden = len(widths) - len(expected)
    if widths != expected + [64] * hidden:
        raise RuntimeError(f"this Triton gave the kernel parameters of {widths} bits, not {expected}")
    return {
        "cubin": base64.b64encode(kernel.asm["cubin"]).decode(),
        "threads": kernel.metadata.num_warps * 32,
        "shared_bytes": kernel.metadata.shared,
        "hidden_pointers": hidden,
        "starts_early": "griddepcontrol.wait" in kernel.asm["ptx"],
    }


def main() -> None:
    # Triton prints diagnostics to standard output, which must not reach the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            reply = compile_request(json.loads(line))
        except Exception as error:
            while error.__cause__ is not None and isinstance(error.__cause__, Exception):
                error = error.__cause__
            reply = {"error": f"{type(error).__name__}: {str(error).strip()[-400:]}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
