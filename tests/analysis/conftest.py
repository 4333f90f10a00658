from tests.runtime.builds import fake_gpu
from tests.runtime.cuda.fake_driver import cuda, no_cuda

__all__ = ["cuda", "fake_gpu", "no_cuda"]
