"""ONNX operators as primitives: one registered function for each, in a module for each family."""

import importlib
import pkgutil

from camshaft.compiler.lowering import families

for _family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    importlib.import_module(_family.name)
