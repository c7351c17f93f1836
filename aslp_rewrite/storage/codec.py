"""The codec of each .aslp version.

A file keeps the version that `prepare` gave it: a rewrite copies the packed map and restore data unchanged, and packs
the new layout with the same codec. To add a version, write a module that satisfies `Codec`, add it to CODECS and
raise CURRENT_VERSION.
"""

from typing import Protocol

from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap
from aslp_rewrite.storage import version1
from aslp_rewrite.storage.restore_data import RestoreSummary, SavedRanges
from aslp_rewrite.util.arrays import ByteArray


class Codec(Protocol):
    """Converts the three parts of .aslp to and from bytes. `file_size`, of the containing file, bounds allocations."""

    def pack_map(self, rewrite_map: RewriteMap) -> bytes: ...

    def unpack_map(self, data: ByteArray, file_size: int) -> RewriteMap: ...

    def pack_layout(self, layout: Layout) -> bytes: ...

    def unpack_layout(self, data: ByteArray, rewrite_map: RewriteMap) -> Layout: ...

    def pack_restore_data(self, summary: RestoreSummary, ranges: SavedRanges) -> bytes: ...

    def unpack_restore_summary(self, data: ByteArray) -> RestoreSummary: ...

    def unpack_saved_ranges(self, data: ByteArray, original_size: int, max_range_count: int) -> SavedRanges: ...


CODECS: dict[int, Codec] = {1: version1}
CURRENT_VERSION = 1


def get_codec(version: int) -> Codec:
    if version not in CODECS:
        raise UnsupportedError(f"its map has the unknown format version {version}", "upgrade aslp-rewrite")
    return CODECS[version]


def pack_new_map(rewrite_map: RewriteMap) -> tuple[int, bytes]:
    """Return the version that newly prepared files get, and `rewrite_map` packed in that version."""
    return CURRENT_VERSION, get_codec(CURRENT_VERSION).pack_map(rewrite_map)
