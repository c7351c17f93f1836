"""Renders an inspection as one self-contained HTML page. Its images have a fixed size for any number of units."""

import base64
import html
import os
import stat
import struct
import zlib
from typing import BinaryIO

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.errors import AslpError, add_path_context, escape_unprintable
from aslp_rewrite.inspection.report import Inspection, build_tables
from aslp_rewrite.layout.program_headers import build_program_headers
from aslp_rewrite.model.rewrite_map import Layout, Region, RewriteMap, ShuffleMode
from aslp_rewrite.util.arrays import ByteArray, Int64Array, find_floor_index
from aslp_rewrite.util.files import read_file, write_file
from aslp_rewrite.util.permissions import is_world_readable
from aslp_rewrite.util.text_table import TextTable

_WIDTH, _CODE_ROWS, _DATA_ROWS = 240, 48, 10
_MAX_PICTURES = 8
# From dark blue through green to yellow, which keeps its order in greyscale and for colour-blind readers.
_COLOUR_RAMP = np.array([[45, 20, 95], [45, 95, 150], [30, 155, 140], [115, 205, 85], [250, 225, 40]])
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2230; background: #fff }
body { max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.05em; margin: 1.8em 0 .5em }
p { color: #4a5266 }
.layout { display: grid; grid-template-columns: 8.5em 1fr 1fr; gap: .6em 1em; align-items: center }
.layout small { display: block; color: #4a5266 }
img, svg { width: 100%; display: block } img { image-rendering: pixelated }
table { border-collapse: collapse }
th, td { padding: .2em 1.6em .2em 0; text-align: left; border-bottom: 1px solid #dde1ea }
.number { text-align: right; font-variant-numeric: tabular-nums } svg text { font-size: 11px; fill: #4a5266 }
"""
_SEGMENT_KINDS = ((c.PF_X, "code", "#d1495b"), (c.PF_W, "data", "#2d5f96"), (c.PF_R, "read-only", "#8d99ae"))


def _escape_text(value: str) -> str:
    return html.escape(escape_unprintable(value))


def write_page(inspection: Inspection, destination: str | BinaryIO, input_paths: list[str]) -> None:
    """Write the page to a path or to standard output. It shows the layouts of `input_paths`, so it is as private."""
    page = render_page(inspection).encode()
    is_public = inspection.is_example or all(map(is_world_readable, input_paths))
    if not isinstance(destination, str):
        status = os.fstat(destination.fileno())
        if stat.S_ISREG(status.st_mode) and not is_public:
            with add_path_context("standard output"):
                os.fchmod(destination.fileno(), status.st_mode & stat.S_IRWXU)
        destination.write(page)
        return
    with add_path_context(destination):
        # `inspect FILE --html REWRITTEN` is a likely typing error.
        if os.path.isfile(destination) and read_file(destination)[0][:4].tobytes() == b"\x7fELF":
            raise AslpError("the page would replace an ELF file", "give --html another name")
    write_file(destination, np.frombuffer(page, np.uint8), 0o644 if is_public else 0o600)


def render_page(inspection: Inspection) -> str:
    rewrite_map, layouts = inspection.rewrite_map, (inspection.before, inspection.after)
    cells = ["", "<b>Before</b>", f"<b>After{' (an example)' * inspection.is_example}</b>"]
    legend = " ".join(f'<span style="color:{colour}">{name}</span>' for _, name, colour in _SEGMENT_KINDS)
    max_address = max(int(layout.region_end.max()) for layout in layouts)
    cells += [
        f"segments<small>{legend}</small>",
        *(_render_segments(rewrite_map, layout, max_address) for layout in layouts),
    ]
    shuffled = [
        (index, r)
        for index, r in enumerate(rewrite_map.regions)
        if r.shuffle_mode == ShuffleMode.SHUFFLED and r.end > r.start
    ]
    for index, region in sorted(sorted(shuffled, key=lambda pair: pair[1].start - pair[1].end)[:_MAX_PICTURES]):
        count = region.stop_unit - region.first_unit
        cells.append(f"{_escape_text(region.name)}<small>{count:,} unit{'s' * (count != 1)}</small>")
        cells += [_render_region(rewrite_map, region, index, inspection.before, layout) for layout in layouts]
    title = _escape_text(os.path.basename(inspection.path))
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Layout of {title}</title><style>{_STYLE}</style>
<h1>Layout of {title}</h1>
<p>Addresses increase from left to right, then downwards. A byte's colour shows its earlier offset in the section,
so a smooth gradient is a range that stayed contiguous. Gaps are white.</p>
<div class="layout">{"".join(f"<div>{cell}</div>" for cell in cells)}</div>
{"".join(map(_render_table, build_tables(inspection)))}
</html>
"""


def _render_table(table: TextTable) -> str:
    classes = [' class="number"' * is_numeric for is_numeric in table.numeric_columns]

    def render_row(cells: list[str], tag: str = "td") -> str:
        return "".join(f"<{tag}{kind}>{_escape_text(cell)}</{tag}>" for cell, kind in zip(cells, classes, strict=True))

    rows = "".join(f"<tr>{cells}</tr>" for cells in [render_row(table.header, "th"), *map(render_row, table.rows)])
    return f"<h2>{_escape_text(table.title)}</h2><table>{rows}</table>"


def _render_segments(rewrite_map: RewriteMap, layout: Layout, max_address: int) -> str:
    bars = []
    for load in (segment for segment in build_program_headers(rewrite_map, layout)[0] if segment.type == c.PT_LOAD):
        colour = next((colour for flag, _, colour in _SEGMENT_KINDS if load.flags & flag), "#000")
        extent = f'x="{476 * load.address / max_address:.1f}" width="{max(476 * load.memsz / max_address, 3):.1f}"'
        bars.append(f'<rect {extent} height="22" fill="{colour}"><title>{load.address:#x}</title></rect>')
    scale = f'<text y="35">0</text><text x="480" y="35" text-anchor="end">{max_address:#x}</text>'
    track = '<rect width="480" height="22" fill="#eef0f5"/>'
    return f'<svg viewBox="0 0 480 38" role="img">{track}{"".join(bars)}{scale}</svg>'


def _render_region(rewrite_map: RewriteMap, region: Region, index: int, before: Layout, layout: Layout) -> str:
    """Return an <img> of `region` in `layout`, in which a byte's colour shows its offset in `before`."""
    rows = _CODE_ROWS if region.is_code else _DATA_ROWS
    start, end = int(layout.region_start[index]), int(layout.region_end[index])
    samples = start + np.arange(rows * _WIDTH) * (end - start) // (rows * _WIDTH)
    addresses, sizes = layout.address[region.units], rewrite_map.units.size[region.units]
    order = np.lexsort((sizes, addresses))
    unit = order[find_floor_index(addresses[order], samples)]
    offset = samples - addresses[unit]
    old_offsets = before.address[region.units][unit] + offset - before.region_start[index]
    pixels = _compute_colours(old_offsets, int(before.region_end[index] - before.region_start[index]))
    pixels[(offset < 0) | (offset >= sizes[unit])] = 255
    source = base64.b64encode(_encode_png(pixels.reshape(rows, _WIDTH * 3))).decode()
    return f'<img alt="The bytes of {_escape_text(region.name)}" src="data:image/png;base64,{source}">'


def _compute_colours(positions: Int64Array, size: int) -> ByteArray:
    stops = np.linspace(0, size, len(_COLOUR_RAMP))
    return np.stack([np.interp(positions, stops, channel) for channel in _COLOUR_RAMP.T], axis=1).astype(np.uint8)


def _encode_png(rows: ByteArray) -> bytes:
    def encode_chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", rows.shape[1] // 3, len(rows), 8, 2, 0, 0, 0)
    body = zlib.compress(np.insert(rows, 0, 0, axis=1).tobytes())
    return (
        b"\x89PNG\r\n\x1a\n" + encode_chunk(b"IHDR", header) + encode_chunk(b"IDAT", body) + encode_chunk(b"IEND", b"")
    )
