"""Turns generated text into Python functions, for Triton's compiler or its interpreter."""

import linecache
from typing import Any


def load_function(name: str, text: str, namespace: dict[str, Any]) -> Any:
    filename = f"<{name}>"
    # Triton reads a function's text back through `inspect`, which looks here.
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    namespace = {"__name__": name, **namespace}
    exec(compile(text, filename, "exec"), namespace)
    return namespace[name]
