"""Packs integer columns: delta-coded, zigzag-coded, split into byte planes and compressed.

Each reader takes the largest size that its caller can need, and checks it before it allocates. `name` says which part
of .aslp is read, for error messages.
"""

import struct
from collections.abc import Sequence

import numpy as np
import zstandard

from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import AnyArray, ByteArray, Int64Array, to_int64

_COUNT = struct.Struct("<Q")
_PLANE_COUNTS = range(1, 9)


def pack_blobs(blobs: Sequence[bytes]) -> bytes:
    return b"".join([_COUNT.pack(len(blobs)), *(_COUNT.pack(len(blob)) for blob in blobs), *blobs])


def unpack_blobs(data: ByteArray, name: str, valid_counts: range) -> list[ByteArray]:
    count = int.from_bytes(data[: _COUNT.size].tobytes(), "little")
    header_size = _COUNT.size * (count + 1)
    if count not in valid_counts or header_size > len(data):
        raise DamagedError(f".aslp {name} has the invalid item count {count} in {len(data)} bytes")
    sizes = data[_COUNT.size : header_size].view("<u8").tolist()
    if header_size + sum(sizes) != len(data):
        raise DamagedError(f".aslp {name} has {len(data)} bytes, but its items need {header_size + sum(sizes)}")
    ends = (header_size + np.cumsum(to_int64(sizes))).tolist()
    return [data[start:end] for start, end in zip([header_size, *ends], ends, strict=False)]


def compress_bytes(data: bytes | ByteArray) -> bytes:
    return zstandard.ZstdCompressor(level=3, write_checksum=True).compress(memoryview(data))  # type: ignore[arg-type]


def decompress_bytes(data: ByteArray, name: str, max_size: int) -> ByteArray:
    try:
        size = zstandard.frame_content_size(data.data)
        if not 0 <= size <= max_size:
            raise DamagedError(f".aslp {name} declares {size:,} bytes, but this file can need at most {max_size:,}")
        return np.frombuffer(zstandard.ZstdDecompressor().decompress(data.data), np.uint8)
    except zstandard.ZstdError as error:
        raise DamagedError(f".aslp {name} cannot be decompressed ({error})") from error


def pack_column(values: AnyArray) -> bytes:
    deltas = np.diff(to_int64(values), prepend=0)
    zigzag = (deltas << 1 ^ deltas >> 63).view(np.uint64)
    width = max((int(zigzag.max(initial=0)).bit_length() + 7) // 8, 1)
    planes = zigzag.view(np.uint8).reshape(-1, 8)
    return pack_blobs([compress_bytes(np.ascontiguousarray(planes[:, index])) for index in range(width)])


def unpack_column(data: ByteArray, name: str, max_row_count: int) -> Int64Array:
    planes = [decompress_bytes(blob, name, max_row_count) for blob in unpack_blobs(data, name, _PLANE_COUNTS)]
    _require_equal_lengths(planes, f"{name} has byte planes")
    zigzag: AnyArray = planes.pop().astype(np.uint64 if len(planes) >= 4 else np.uint32)
    for plane in reversed(planes):
        zigzag <<= 8
        zigzag |= plane
    deltas = zigzag >> 1 ^ -(zigzag & 1)
    return np.cumsum(deltas.view(f"<i{deltas.itemsize}"), dtype=np.int64)


def pack_columns(columns: Sequence[AnyArray]) -> bytes:
    return pack_blobs([pack_column(column) for column in columns])


def unpack_columns(data: ByteArray, name: str, column_count: int, max_row_count: int) -> list[Int64Array]:
    """Return `column_count` columns, which may differ in length."""
    blobs = unpack_blobs(data, name, range(column_count, column_count + 1))
    return [unpack_column(blob, name, max_row_count) for blob in blobs]


def unpack_table(data: ByteArray, name: str, column_count: int, max_row_count: int) -> list[Int64Array]:
    """Return `column_count` columns of equal length."""
    columns = unpack_columns(data, name, column_count, max_row_count)
    _require_equal_lengths(columns, f"{name} has columns")
    return columns


def _require_equal_lengths(arrays: Sequence[AnyArray], description: str) -> None:
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) > 1:
        raise DamagedError(f".aslp {description} of unequal lengths {lengths}")
