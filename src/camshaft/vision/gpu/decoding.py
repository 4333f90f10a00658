"""JPEG files on the GPU's decoders, through nvImageCodec."""

import contextlib
import functools
import io
import logging
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from camshaft.runtime.cuda.driver import Gpu, Stream
from camshaft.vision.gpu.jpeg_files import Jpeg

log = logging.getLogger(__name__)

LANES = 2
"""While one batch is in the hardware, the next is got ready."""
_THREADS_IN_A_LANE = 4
_BACKENDS = (("HW_GPU_ONLY",), ("GPU_ONLY", "HYBRID_CPU_GPU"))
_FIRST_SIDE = 64
_KEPT_TARGETS = 2048
"""Images of one size, such as a camera's, land at the same few addresses batch after batch."""


class JpegDecoder:
    """The GPU's JPEG hardware, if it has any, and then its cores for the files that are left.

    One nvImageCodec decoder could do both, but would never again give the hardware more files than its
    first batch held.
    """

    def __init__(self, codec: Any, gpu: Gpu) -> None:
        self._with = functools.cache(functools.partial(_started, codec, gpu))
        if not any(map(self._with, _BACKENDS)):
            raise RuntimeError("it decodes nothing on this GPU")

    def decode(self, files: Sequence[Jpeg], addresses: Sequence[int], channels: int) -> list[int]:
        """Writes each image's pixels, as they are stored, at its address. Returns the places of failures."""
        left = list(range(len(files)))
        for kinds in _BACKENDS:
            if left and (backend := self._with(kinds)):
                failed = backend.decode([files[n] for n in left], [addresses[n] for n in left], channels)
                left = [left[place] for place in failed]
        return left


class _Backend:
    """Any number of threads may use it."""

    def __init__(self, codec: Any, gpu: Gpu, kinds: Sequence[str]) -> None:
        self._codec, self._gpu = codec, gpu
        self._wrapping = threading.Lock()
        self._lanes: queue.SimpleQueue[Any] = queue.SimpleQueue()
        backends = [codec.Backend(getattr(codec.BackendKind, kind)) for kind in kinds]
        for _ in range(LANES):
            with gpu:  # Without fancy upsampling, colours stray up to 40 levels from Pillow's.
                decoder = codec.Decoder(gpu.index, _THREADS_IN_A_LANE, backends, ":fancy_upsampling=1")
            stream = gpu.stream()
            target_at = functools.lru_cache(_KEPT_TARGETS)(functools.partial(_target, codec, stream))
            self._lanes.put((decoder, stream, target_at))
        self._start()

    def _start(self) -> None:
        """A decoder loads its libraries only when it is first used."""
        Image.new("RGB", (_FIRST_SIDE, _FIRST_SIDE)).save(content := io.BytesIO(), "JPEG")
        file = Jpeg(content.getvalue(), _FIRST_SIDE, _FIRST_SIDE, False)
        with self._gpu.allocate(3 * _FIRST_SIDE**2) as memory:
            if any(self.decode([file], [memory.address], 3) for _ in range(LANES)):
                raise RuntimeError("it decodes nothing")

    def decode(self, files: Sequence[Jpeg], addresses: Sequence[int], channels: int) -> list[int]:
        codec, (decoder, stream, target_at) = self._codec, self._lanes.get()
        colours = codec.ColorSpec.GRAY if channels == 1 else codec.ColorSpec.SRGB
        options = codec.DecodeParams(apply_exif_orientation=False, color_spec=colours)
        try:
            with self._gpu:
                # Each of these calls gives up the interpreter's lock, so two threads would pass it to and
                # fro. Asking for a height parses the header here, which `decode` would otherwise do.
                with self._wrapping:
                    sources = [codec.CodeStream(np.frombuffer(file.content, np.uint8)) for file in files]
                    if [source.height for source in sources] != [file.height for file in files]:
                        raise ValueError("it reads another height in a header")
                    targets = [
                        target_at(address, file.height, file.width, channels)
                        for file, address in zip(files, addresses, strict=True)
                    ]
                images = decoder.decode(
                    sources, images=targets, params=options, cuda_stream=int(stream.handle)
                )
                stream.synchronize()
        except (RuntimeError, ValueError) as error:
            log.debug("nvImageCodec refused a batch: %s", error)
            stream.synchronize()
            images = [None] * len(files)
        finally:
            self._lanes.put((decoder, stream, target_at))
        return [place for place, image in enumerate(images) if image is None]


def _started(codec: Any, gpu: Gpu, kinds: Sequence[str]) -> _Backend | None:
    try:
        return _Backend(codec, gpu, kinds)
    except RuntimeError as error:
        log.debug("nvImageCodec's %s did not start: %s", " and ".join(kinds), error)
        return None


def _target(codec: Any, stream: Stream, address: int, *shape: int) -> Any:
    interface = {"shape": shape, "typestr": "|u1", "data": (address, False), "version": 3}
    return codec.as_image(SimpleNamespace(__cuda_array_interface__=interface), int(stream.handle))


@functools.cache
def decoder_on(gpu: Gpu) -> JpegDecoder | None:
    """One for the process, because it takes seconds to start."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
    try:
        with _standard_error_muted():  # It complains there of each format whose library is not installed.
            from nvidia import nvimgcodec
        return JpegDecoder(nvimgcodec, gpu)
    except (ImportError, RuntimeError) as error:
        log.warning(
            "JPEGs are decoded on the CPU, which is slower: nvImageCodec did not start (%s). "
            "It needs driver 580 or later, and `pip install 'nvidia-nvimgcodec-cu13[nvjpeg]'`.",
            error,
        )
        return None


@contextlib.contextmanager
def _standard_error_muted() -> Iterator[None]:
    with os.fdopen(os.dup(2), "wb") as kept, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
