from tests.commands import camshaft_command

__all__ = ["camshaft_command"]
