from tests.runtime.builds import device, fake_gpu
from tests.runtime.cuda.fake_driver import cuda, no_cuda

__all__ = ["cuda", "device", "fake_gpu", "no_cuda"]
