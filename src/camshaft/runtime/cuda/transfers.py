"""A context's own buffer for one input or output, and the copies to and from it."""

import math

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.index import bounds
from camshaft.engine.plan import POINTER_ALIGNMENT, Port
from camshaft.runtime.cuda.dlpack import DeviceTensor
from camshaft.runtime.cuda.driver import Memory, PinnedMemory, Stream
from camshaft.runtime.cuda.pool import rounded_up


def nbytes_of(port: Port, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * port.dtype.itemsize


def capacity_for(port: Port, nbytes: int) -> int:
    most = nbytes_of(port, tuple(bounds(extent)[1] for extent in port.shape))
    return min(rounded_up(nbytes), most)


class PortBuffer:
    """Device memory and pinned staging, each allocated when first needed and grown on demand.

    The stream must be idle between one use and the next.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._device: Memory | None = None
        self._staging: PinnedMemory | None = None

    def reserve(self, port: Port, nbytes: int) -> int:
        """The address of at least `nbytes` on the device."""
        if self._device is None or self._device.nbytes < nbytes:
            self._device = None  # Frees it first.
            self._device = self._stream.gpu.allocate(capacity_for(port, nbytes))
        return self._device.address

    def _stage(self, port: Port, nbytes: int) -> PinnedMemory:
        if self._staging is None or self._staging.nbytes < nbytes:
            self._staging = None
            self._staging = self._stream.gpu.pin(capacity_for(port, nbytes))
        return self._staging

    def send(self, port: Port, tensor: Array | DeviceTensor) -> int:
        """An address at which later work on the stream can read `tensor`."""
        if isinstance(tensor, DeviceTensor):
            if tensor.nbytes and tensor.address % POINTER_ALIGNMENT == 0:
                return tensor.address
            address = self.reserve(port, tensor.nbytes)
            self._stream.copy(address, tensor.address, tensor.nbytes)
            return address
        address, staging = self.reserve(port, tensor.nbytes), self._stage(port, tensor.nbytes)
        np.copyto(staging.view(tensor.shape, port.dtype.numpy), tensor, casting="equiv")
        self._stream.start_upload(address, staging.address, tensor.nbytes)
        return address

    def fetch(self, port: Port, shape: tuple[int, ...]) -> Array:
        """A copy of the buffer, once the work on the stream has finished."""
        nbytes = nbytes_of(port, shape)
        staging = self._stage(port, nbytes)
        self._stream.start_download(staging.address, self.reserve(port, nbytes), nbytes)
        self._stream.synchronize()
        return staging.view(shape, port.dtype.numpy).copy()

    def close(self) -> None:
        for memory in (self._device, self._staging):
            if memory is not None:
                memory.close()
