"""JPEG files on the GPU's decoders, through nvImageCodec."""

import contextlib
import functools
import logging
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeGuard

from camshaft.runtime.cuda.driver import Gpu, Stream
from camshaft.vision.images import note_rotation

log = logging.getLogger(__name__)

_SUFFIXES = (".jpg", ".jpeg")
_START, _SCAN, _END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_FRAMES = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.
_EXIF, _ADOBE, _YCBCR = 0xE1, 0xEE, b"\x01"
_SEGMENT = struct.Struct(">BBH")
_FRAME = struct.Struct(">BHHB")
_SAMPLINGS = (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")  # Grey, 4:4:4, 4:2:2 and 4:2:0.
_DECODER_THREADS = 4


class Jpeg(NamedTuple):
    content: bytes
    height: int
    width: int


def may_be_jpeg(source: object) -> TypeGuard[Path]:
    return isinstance(source, Path) and str(source).lower().endswith(_SUFFIXES)


def read_plain_jpeg(path: Path) -> Jpeg | None:
    """None for any file that is better left to Pillow, which also says what is wrong with it.

    The GPU's decoders report no error for a file that is cut short, and take RGB for YCbCr.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)  # Each call gives up the interpreter, and `open` makes more.
        try:
            content = os.read(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)
        return _plain(path, content)
    except (OSError, ValueError, struct.error):
        return None


def _plain(path: Path, content: bytes) -> Jpeg | None:
    at, marker = len(_START), 0
    while marker not in _FRAMES:
        lead, marker, length = _SEGMENT.unpack_from(content, at)
        body, at = at + _SEGMENT.size, at + 2 + length
        if lead != 0xFF or (marker == _ADOBE and content[body + 11 : body + 12] != _YCBCR):
            return None
        if marker == _EXIF:
            note_rotation(path, content[body:at])
    bits, height, width, _ = _FRAME.unpack_from(content, body)
    components, scan = content[body + _FRAME.size : at], content.index(_SCAN, at)
    is_ordinary = bits == 8 and height and width and components[1::3] in _SAMPLINGS
    may_be_rgb = components[::3] == b"RGB" or content.find(b"Adobe", at, scan) > 0
    is_whole = content.startswith(_START) and content.rfind(_END, scan) > 0
    return Jpeg(content, height, width) if is_ordinary and is_whole and not may_be_rgb else None


class JpegDecoder:
    """Threads that share it take turns."""

    def __init__(self, codec: Any, gpu: Gpu) -> None:
        self._codec = codec
        self._lock = threading.Lock()
        kinds = codec.BackendKind
        backends = [codec.Backend(kind) for kind in (kinds.HW_GPU_ONLY, kinds.GPU_ONLY, kinds.HYBRID_CPU_GPU)]
        with gpu:  # Without fancy upsampling, colours stray up to 40 levels from Pillow's.
            self._decoder = codec.Decoder(gpu.index, _DECODER_THREADS, backends, ":fancy_upsampling=1")

    def decode(
        self, files: Sequence[Jpeg], addresses: Sequence[int], channels: int, stream: Stream
    ) -> list[int]:
        """Writes each image's pixels, as they are stored, at its address. Returns the places of failures."""
        codec, handle = self._codec, int(stream.handle)
        colours = codec.ColorSpec.GRAY if channels == 1 else codec.ColorSpec.SRGB
        options = codec.DecodeParams(apply_exif_orientation=False, color_spec=colours)
        buffers = [
            SimpleNamespace(
                __cuda_array_interface__={
                    "shape": (file.height, file.width, channels),
                    "typestr": "|u1",
                    "data": (address, False),
                    "version": 3,
                }
            )
            for file, address in zip(files, addresses, strict=True)
        ]
        with self._lock, stream.gpu:
            try:
                images = self._decoder.decode(
                    [codec.CodeStream(file.content) for file in files],
                    images=codec.as_images(buffers, handle),
                    params=options,
                    cuda_stream=handle,
                )
            except (RuntimeError, ValueError) as error:
                log.debug("nvImageCodec refused a batch: %s", error)
                images = [None] * len(files)
            stream.synchronize()
        return [place for place, image in enumerate(images) if image is None]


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
