"""Translates a file's debug sections from its layout to another."""

from aslp_rewrite.dwarf.rewrite import RewrittenDebugInfo, rewrite_debug_info
from aslp_rewrite.model.address_map import build_address_map
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap


def move_debug_info(rewrite_map: RewriteMap, source: LaidOutFile, layout: Layout) -> RewrittenDebugInfo:
    """Return the debug sections of `source` with the addresses of `layout`."""
    sizes = rewrite_map.units.size.copy()
    # Unit 0 is omitted: it holds the headers, and in a PIE the tombstone addresses of discarded code.
    sizes[0] = 0
    return rewrite_debug_info(source.elf, build_address_map(rewrite_map, source.layout, layout, sizes))
