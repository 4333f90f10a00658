"""What programs may rely on, as words by name. `python -m tests.released.surface` pins what is new."""

import asyncio
import dataclasses
import importlib
import inspect
import re
import typing
from pathlib import Path

import typer.main

import camshaft
from camshaft.agents.server import Server
from camshaft.cli.main import app
from camshaft.cli.trtexec.flags import SECTIONS
from camshaft.core.redaction import CREDENTIAL_VARIABLES, STORAGE_VARIABLES
from camshaft.custom.registry import ENTRY_POINTS
from camshaft.dynamo.settings import _AS_FOR_BUILD, _FROZEN
from camshaft.engine.contents import TensorInfo
from camshaft.network import Tensor
from camshaft.runtime.context import Context
from camshaft.runtime.pending import PendingRun
from camshaft.runtime.queries import MemoryNeeds
from camshaft.serving import openapi
from camshaft.vision import adapter
from camshaft.workflow.networks.table import DEFAULT_NETWORK, NAMES, NETWORKS, find_network
from camshaft.workflow.spec import Spec
from tests.released.reports import reports

PINNED = Path(__file__).with_name("surface.txt")
SOURCE = Path(camshaft.__file__).parent
MODULES = ["camshaft", "camshaft.custom", "camshaft.network", "camshaft.surgery"]
HANDED_OUT = [camshaft.Engine, Context, PendingRun, MemoryNeeds, TensorInfo, Tensor]
"""Users get these from camshaft, and never make their own."""


def pinned():
    lines = (line.partition(": ") for line in PINNED.read_text().splitlines())
    return {name: words.split() for name, _, words in lines}


def current():
    parts = (python, predictions, commands, reports, specs, settings, protocols)
    return {name: words for part in parts for name, words in part()}


def lacking(surface, of):
    """The words of `of` that `surface` does not have, by name."""
    missing = {
        name: [word for word in words if word not in surface.get(name, ())] for name, words in of.items()
    }
    return {name: words for name, words in missing.items() if words}


def python():
    for module in map(importlib.import_module, MODULES):
        yield module.__name__, sorted(module.__all__)
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and value not in HANDED_OUT:
                yield f"{module.__name__}.{name}()", _parameters(value)
            if inspect.isclass(value) and value not in HANDED_OUT:
                yield from _members(value)
    for kind in HANDED_OUT:
        yield from _members(kind)


def _members(kind):
    own = (vars(base) for base in kind.__mro__ if base.__module__.startswith("camshaft"))
    members = {name: value for names in own for name, value in names.items() if not name.startswith("_")}
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    if names := sorted(name for name in {*members, *fields} if not name.startswith("_")):
        yield kind.__name__, names
    for name, member in members.items():
        if inspect.isfunction(member):
            yield f"{kind.__name__}.{name}()", _parameters(member)


def _parameters(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    words, required = [], []
    for position, each in enumerate(parameters):
        mark = {each.KEYWORD_ONLY: "", each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}
        default = "" if each.default is each.empty else f"={each.default!r}".replace(" ", "")
        words.append(f"{mark.get(each.kind, f'{position}:')}{each.name}{default}")
        required += [each.name] * (not default and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return [_needs(required), *words]


def _needs(names):
    """One word, so that a further required argument shows as a loss."""
    return f"needs({','.join(sorted(names))})"


def predictions():
    adapter.load_adapter({})
    for kind, task in adapter._KINDS.items():
        yield f"task {kind}", [f"task={kind}", *task.model_fields]
    pending = [adapter.Prediction]
    for record in pending:
        yield from _members(record)
        held = (part for hint in typing.get_type_hints(record).values() for part in typing.get_args(hint))
        found = [*record.__subclasses__(), *filter(dataclasses.is_dataclass, held)]
        pending += [each for each in found if each not in pending and each.__module__.startswith("camshaft")]


def commands():
    yield from _command(typer.main.get_command(app), "$ camshaft")
    yield "trtexec", [f"--{name}" for flags in SECTIONS.values() for flag in flags for name in flag.spellings]
    yield "networks", sorted(NETWORKS)


def _command(command, line):
    context = command.context_class(command)
    words = [_needs(each.opts[0] for each in command.params if each.required)]
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    words += [f"{position}:{each.name}" for position, each in enumerate(arguments)]
    for option in (each for each in command.params if each not in arguments):
        has_default = type(option.default) in (int, float, str)
        words += [f"{flag}={option.default}" if has_default else flag for flag in option.opts]
        words += option.secondary_opts
    names = command.list_commands(context) if hasattr(command, "list_commands") else []
    yield line, words + names
    for name in names:
        if name not in NAMES or name == DEFAULT_NETWORK:  # All networks have the same commands.
            yield from _command(command.get_command(context, name), f"{line} {name}")


def specs():
    """The keys that have an effect. Those that all networks had from the start stand once."""
    keys = {network: set(find_network(network).dotted_keys()) for network in NETWORKS}
    shared = set(pinned().get("spec") or Spec.dotted_keys())
    yield "spec", sorted(shared.intersection(*keys.values()))
    for network, own in keys.items():
        yield f"spec {network}", sorted(own - shared)


def settings():
    own = _quoted(r"(?:CAMSHAFT|XDG)_[A-Z_]+|LAUNCHER_MOUNTS", "**/*.py")
    yield "environment", sorted({*own, *CREDENTIAL_VARIABLES, *STORAGE_VARIABLES})
    yield "entry points", [ENTRY_POINTS]
    yield "torch.compile", [*_AS_FOR_BUILD, _FROZEN]


def _quoted(pattern, files):
    texts = (path.read_text() for path in SOURCE.glob(files))
    return sorted({name for text in texts for name in re.findall(f'"({pattern})"', text)})


def protocols():
    for path, methods in openapi.description()["paths"].items():
        yield f"http {path}", [method.upper() for method in methods if method != "parameters"]
    yield (
        "grpc",
        _quoted(r"(?:Server|Model|Repository)[A-Z]\w+(?<!Request)(?<!Response)", "serving/grpc_api.py"),
    )
    yield "metrics", _quoted(r"(?:nv|camshaft)_\w+", "serving/metrics.py")
    for tool in asyncio.run(Server().list_tools()):
        schema = tool.input_schema
        yield f"mcp {tool.name}", [_needs(schema.get("required", ())), *schema["properties"]]


if __name__ == "__main__":
    surface = pinned()
    for name, words in lacking(surface, of=current()).items():
        surface.setdefault(name, []).extend(words)
    PINNED.write_text("".join(f"{name}: {' '.join(words)}\n" for name, words in sorted(surface.items())))
