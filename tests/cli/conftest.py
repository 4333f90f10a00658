from tests.runtime.cuda.fake_driver import cuda, no_cuda

__all__ = ["cuda", "no_cuda"]
