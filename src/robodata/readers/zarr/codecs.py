"""Decodes Zarr chunks. A store names its own codecs, and one of them is pickle, so only those listed here are run."""

from __future__ import annotations

import functools
import json
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from robodata.errors import require

EXTRA = "zarr"

_NUMCODECS = (
    *("blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma"),
    *("delta", "shuffle", "fixedscaleoffset", "quantize", "bitround", "packbits"),
    *("crc32", "crc32c", "adler32", "fletcher32", "vlen-utf8"),
)
_COMPRESSORS = _NUMCODECS[:6]  # their streams say all that decoding needs
_IMAGE_CODECS = {f"imagecodecs_{name}": f"{name}_decode" for name in ("jpegxl", "jpeg2k", "jpeg", "png", "webp")}
_THREADED = ("jpegxl_decode", "jpeg2k_decode")
_BLOSC_HEADER = struct.Struct("<4xI4xI")  # the sizes before and after compression

Codec = Mapping[str, Any]  # as Zarr v2 writes it: an `id` and the settings


def unknown_codec(codecs: Sequence[Codec]) -> str | None:
    return next((codec["id"] for codec in codecs if codec["id"] not in (*_NUMCODECS, *_IMAGE_CODECS)), None)


def decode(data: Any, codecs: Sequence[Codec]) -> Any:
    """Undo the codecs, which are in the order of writing. Damaged data are a ValueError."""
    for codec in reversed(codecs):
        decoder = _decoder(json.dumps(codec))
        try:
            data = decoder(data)
        except MemoryError:
            raise
        except Exception as error:  # each compression library has its own
            raise ValueError(f"{codec['id']} cannot decode it ({error})") from None
    return data


@functools.lru_cache(maxsize=64)
def _decoder(config: str) -> Callable[[Any], Any]:
    codec = json.loads(config)
    name = codec["id"]
    if function := _IMAGE_CODECS.get(name):
        decoder = getattr(require("imagecodecs", EXTRA, f"reading {name} chunks"), function)
        return functools.partial(decoder, numthreads=1) if function in _THREADED else decoder
    if name not in _NUMCODECS:
        raise ValueError(f"the codec {name} is not run")
    if name == "crc32c":  # the numcodecs of Python 3.10 lacks it
        return _without_crc32c
    numcodecs = require("numcodecs", EXTRA, "reading Zarr")
    if name == "blosc":
        numcodecs.blosc.use_threads = False  # there is a worker for each core
        return functools.partial(_whole_blosc, numcodecs.Blosc())
    return numcodecs.get_codec({"id": name} if name in _COMPRESSORS else codec).decode


def _without_crc32c(data: Any) -> bytes:
    import google_crc32c

    whole = bytes(data)
    if google_crc32c.value(whole[:-4]).to_bytes(4, "little") != whole[-4:]:
        raise ValueError("its checksum is wrong")
    return whole[:-4]


def _whole_blosc(blosc: Any, data: Any) -> Any:
    """Blosc trusts its header, and would read past the end of a chunk that is cut short."""
    size = memoryview(data).nbytes
    if size < _BLOSC_HEADER.size or _BLOSC_HEADER.unpack_from(data)[1] > size:
        raise ValueError("it is cut short")
    return blosc.decode(data)
