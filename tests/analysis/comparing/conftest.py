from tests.commands import camshaft_command
from tests.runtime.builds import device, fake_gpu

__all__ = ["camshaft_command", "device", "fake_gpu"]
