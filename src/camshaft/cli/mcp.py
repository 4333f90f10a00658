"""`camshaft mcp`."""

import importlib.util
import logging
import signal
import sys

from camshaft.core.errors import UnsupportedError
from camshaft.core.extras import install_hint

log = logging.getLogger(__name__)


def mcp() -> None:
    """Serve camshaft's tools to an AI agent. It speaks the Model Context Protocol on stdin and stdout."""
    # The SDK's 1.x releases lack this package.
    if not (importlib.util.find_spec("mcp") and importlib.util.find_spec("mcp.server.mcpserver")):
        raise UnsupportedError("Serving an agent needs mcp 2.4 or later.", install_hint("mcp"))
    from camshaft.agents.server import Server

    if sys.stdin.isatty():
        log.info("Waiting for an MCP client, which usually starts this command itself. Ctrl-D ends it.")
    # Python would not exit while the SDK's thread waits for input. Jobs have processes of their own.
    if callable(signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    Server().run()
