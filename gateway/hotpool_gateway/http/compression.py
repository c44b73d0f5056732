"""Request bodies that come compressed. They are unpacked in steps, so that the reader's limit stops a bomb."""

import sys
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial
from typing import Any

from hotpool_core.errors import ApiError
from hotpool_gateway.http.pacing import give_way

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_STEP = 256 << 10
_WINDOW_BITS = 25  # 32 MB, four times what HTTP allows a sender to need
_ZLIB = partial(zlib.decompressobj, zlib.MAX_WBITS | 32)
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": _ZLIB,
    "deflate": _ZLIB,
    "zstd": partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: _WINDOW_BITS}),
}


async def unpacked(encoding: str, packed: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    if not (new := _DECOMPRESSORS.get(encoding)):
        known = ", ".join(_DECOMPRESSORS)
        message = f"A body may be compressed with one of {known}, but not with `{encoding[:100]}`."
        raise ApiError(415, message, code="unsupported_encoding", headers={"accept-encoding": known})
    decompressor, is_empty = new(), True
    try:
        async for data in packed:
            piece, is_empty = b"", is_empty and not data
            while data or (piece and not decompressor.eof):
                if decompressor.eof:  # several may follow each other
                    decompressor = new()
                yield (piece := decompressor.decompress(data, _STEP))
                # zlib hands back what it has not used yet, and zstd keeps it.
                data = decompressor.unused_data if decompressor.eof else getattr(decompressor, "unconsumed_tail", b"")
                await give_way()
    except (zlib.error, zstd.ZstdError) as error:
        raise ApiError(400, f"The body is not valid {encoding}: {error}.", code="invalid_encoding") from None
    if not (decompressor.eof or is_empty):
        raise ApiError(400, f"The body's {encoding} data is cut short.", code="invalid_encoding")
