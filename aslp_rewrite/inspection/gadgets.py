"""Measures how many of the original's ROP gadgets remain usable in a rewritten file."""

from collections.abc import Iterator
from functools import cache

import capstone
import numpy as np

from aslp_rewrite.util.arrays import BoolArray, ByteArray, Int64Array, sort_unique, to_int64
from aslp_rewrite.verify.claimed_addresses import ClaimedAddressMap
from aslp_rewrite.verify.image import FUNC, Image

_RETURN = 0xC3
# ROPgadget's default.
_MAX_GADGET_SIZE = 10
_MAX_RETURNS, _MAX_LEAKS = 20_000, 50
_CONTROL_TRANSFERS = ("j", "call", "ret", "loop", "int", "hlt", "ud", "iret", "lcall", "ljmp")


def _sample_evenly(values: Int64Array, max_count: int) -> Int64Array:
    return values[:: max(-(-len(values) // max_count), 1)]


def _find_gadgets(image: Image) -> Iterator[tuple[int, int]]:
    """Yield the address and size of each instruction sequence whose only control transfer is a final `ret`."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64 if image.word_size == 8 else capstone.CS_MODE_32)

    @cache
    def has_no_control_transfer(code: bytes) -> bool:
        instructions = list(decoder.disasm_lite(code, 0))
        return sum(size for _, size, _, _ in instructions) == len(code) and not any(
            name.startswith(_CONTROL_TRANSFERS) for _, _, name, _ in instructions
        )

    code = [section for section in image.memory_sections if section.is_code]
    returns = np.concatenate(
        [
            to_int64(),
            *(
                s.address + _MAX_GADGET_SIZE + np.flatnonzero(image.get_contents(s)[_MAX_GADGET_SIZE:] == _RETURN)
                for s in code
            ),
        ]
    )
    returns = _sample_evenly(returns, _MAX_RETURNS)
    for address, offset in zip(returns.tolist(), image.to_file_offsets(returns).tolist(), strict=True):
        window = image.data[offset - _MAX_GADGET_SIZE : offset].tobytes()
        yield from (
            (address - size, size + 1) for size in range(1, _MAX_GADGET_SIZE) if has_no_control_transfer(window[-size:])
        )


def measure_survival(original: ByteArray, rewritten: ByteArray) -> tuple[int, float, float]:
    """Return the number of gadgets examined, and two fractions of them.

    The first kept their address in `rewritten`. The second kept their distance from a function, on average.
    """
    old, new, claimed = Image(original), Image(rewritten), ClaimedAddressMap(original, rewritten)
    address, size = to_int64(list(_find_gadgets(old))).reshape(-1, 2).T

    def find_surviving_gadgets(shift: int) -> BoolArray:
        rows = np.flatnonzero(new.is_in_sections(address + shift, new.code_section_names))
        for index in reversed(range(_MAX_GADGET_SIZE)):
            byte_addresses = address[rows] + np.minimum(index, size[rows] - 1)
            rows = rows[old.read(byte_addresses, "u1") == new.read(byte_addresses + shift, "u1")]
        return np.bincount(rows, minlength=len(address)) > 0

    symbols = old.symtab
    leaks = symbols.value[symbols.has_address & (symbols.type == FUNC)]
    leaks = sort_unique(leaks if len(leaks) else claimed.start[old.is_in_sections(claimed.start, (".text",))])
    if not len(address) or not len(leaks):
        return 0, 0, 0
    survival_rates = [
        find_surviving_gadgets(shift).mean() for shift in claimed.get_shifts(_sample_evenly(leaks, _MAX_LEAKS)).tolist()
    ]
    return len(address), float(find_surviving_gadgets(0).mean()), float(np.mean(survival_rates))
