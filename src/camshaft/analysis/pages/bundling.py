"""Makes one self-contained page of an HTML file, its style sheet, its modules and some data."""

import base64
import json
import re
from importlib import resources
from typing import Any

_WEB = resources.files(__package__) / "web"
_TAG = re.compile(
    r'<link rel="stylesheet" href="(?P<style>[^"]+)">'
    r'|<script type="module" src="(?P<module>[^"]+)"></script>'
    r'|<script type="application/json" id="data"></script>'
)
_IMPORT = re.compile(r'^(import .*|\}) from "\./([^"]+)";$', re.MULTILINE)


def bundle(page: str, data: Any) -> str:
    def inlined(tag: re.Match[str]) -> str:
        if tag["style"]:
            return f"<style>\n{_read(tag['style'])}</style>"
        if tag["module"]:
            return _scripts(tag["module"])
        return f'<script type="application/json" id="data">{_script_json(data)}</script>'

    return _TAG.sub(inlined, _read(page)) + _licences()


def _scripts(entry: str) -> str:
    """An import map holds each module as a data URL, so they stay modules and need no bundler."""
    urls: dict[str, str] = {}
    pending = [entry]
    while pending:
        if (name := pending.pop()) not in urls:
            source = _read(name)
            pending += [imported for _, imported in _IMPORT.findall(source)]
            # A data URL has no folder for a relative import to start from.
            content = _IMPORT.sub(r'\1 from "\2";', source).encode()
            urls[name] = f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(content).decode()}"
    return (
        f'<script type="importmap">{_script_json({"imports": urls})}</script>\n'
        f'<script type="module">import "{entry}";</script>'
    )


def _script_json(data: Any) -> str:
    """With no `<` in it, no name can end the element."""
    return json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")


def _licences() -> str:
    return f"<!-- This page includes dagre.\n\n{_read('vendor/dagre.LICENSE')}-->\n"


def _read(name: str) -> str:
    return (_WEB / name).read_text(encoding="utf-8")
