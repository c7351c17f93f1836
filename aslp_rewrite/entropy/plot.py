"""Scatter plots of high against low address bits, as SVG: a row per region and a column per system."""

from collections.abc import Iterator, Sequence
from html import escape

from aslp_rewrite.errors import escape_unprintable
from aslp_rewrite.util.arrays import Int64Array

from .report import EntropyReport

_PLOTTED_REGIONS = ("stack", "heap", "mmap", "libc", "vdso", "code")
_ADDRESS_BITS = {"x86_64": 47, "i386": 32}
_LOW_BITS = 20
_WIDTH, _HEIGHT = 340, 110
_LEFT, _TOP, _COLUMN, _ROW = 60, 58, _WIDTH + 60, _HEIGHT + 30
_MAX_TITLE_LENGTH = 44


def render_scatter_plots(reports: Sequence[EntropyReport]) -> str:
    width, height = _LEFT + _COLUMN * len(reports) - 40, _TOP + _ROW * len(_PLOTTED_REGIONS) + 14
    columns = (
        element for index, report in enumerate(reports) for element in _render_column(report, _LEFT + index * _COLUMN)
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#222">',
            "<title>High against low address bits</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *columns,
            "</svg>\n",
        ]
    )


def _render_column(report: EntropyReport, left: int) -> Iterator[str]:
    samples = report.samples
    address_bits = _ADDRESS_BITS[samples.architecture]
    title = (
        samples.system if len(samples.system) <= _MAX_TITLE_LENGTH else "…" + samples.system[1 - _MAX_TITLE_LENGTH :]
    )
    yield _render_text(left, 18, title, 'font-size="13" font-weight="bold"')
    yield _render_text(left, 33, f"{samples.architecture}, {samples.launches:,} launches; upwards: the address")
    for row, name in enumerate(_PLOTTED_REGIONS):
        top = _TOP + row * _ROW
        yield _render_text(left, top - 6, f"{name}: {report.regions[name].estimate.bits:.1f} bits")
        yield _render_text(left - 5, top + 9, f"2^{address_bits}", 'text-anchor="end"')
        yield _render_text(left - 5, top + _HEIGHT, "0", 'text-anchor="end"')
        yield f'<rect x="{left}" y="{top}" width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="#bbb"/>'
        yield _render_points(samples.addresses[name], address_bits, left, top)

    below = _TOP + (len(_PLOTTED_REGIONS) - 1) * _ROW + _HEIGHT + 15
    yield _render_text(left, below, "0")
    yield _render_text(left + _WIDTH // 2, below, f"its low {_LOW_BITS} bits", 'text-anchor="middle"')
    yield _render_text(left + _WIDTH, below, f"2^{_LOW_BITS}", 'text-anchor="end"')


def _render_points(addresses: Int64Array, address_bits: int, left: int, top: int) -> str:
    x_values = left + (addresses % (1 << _LOW_BITS) * _WIDTH >> _LOW_BITS)
    y_values = top + _HEIGHT - (addresses * _HEIGHT >> address_bits)
    path = "".join(f"M{x} {y}h.1" for x, y in sorted(set(zip(x_values.tolist(), y_values.tolist(), strict=True))))
    return f'<path d="{path}" stroke="#1f5fa8" stroke-width="2" stroke-linecap="round"/>'


def _render_text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(escape_unprintable(text))}</text>'
