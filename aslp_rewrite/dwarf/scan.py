"""Walks a unit's DIEs by their abbreviations, and records only where the addresses and list references are."""

from aslp_rewrite.dwarf.abbreviations import AttributeClass, ScanProgram, VariableSize, compile_scan_program
from aslp_rewrite.dwarf.expressions import OP_ADDR, find_address_operands
from aslp_rewrite.dwarf.units import CompileUnit
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.errors import DamagedError

_LEB, _STRING, _BLOCK = int(VariableSize.LEB), int(VariableSize.STRING), int(VariableSize.BLOCK)
_LENGTH_SIZES = {VariableSize.BLOCK1.value: 1, VariableSize.BLOCK2.value: 2, VariableSize.BLOCK4.value: 4}
_INDICES = (AttributeClass.END_INDEX, AttributeClass.RANGES_INDEX, AttributeClass.LOCATIONS_INDEX)


class _ScanPrograms(dict[int, ScanProgram]):
    """Compiled on first use."""

    def __init__(self, unit: CompileUnit) -> None:
        super().__init__({0: 0})
        self._unit = unit

    def __missing__(self, code: int) -> ScanProgram:
        self[code] = compile_scan_program(self._unit.abbreviation_table.get_declaration(code), self._unit.encoding)
        return self[code]


def scan_unit(data: bytes, unit: CompileUnit) -> list[list[int]]:
    """For each AttributeClass, return the fields' offsets. For an index it is the value, as that is never rewritten."""
    try:
        fields_by_class, end = _scan_dies(data, unit)
    except IndexError as error:
        # The loop leaves the bounds check of `data` to Python, which costs nothing.
        raise DamagedError(f"a DIE runs past the section's size {len(data):#x}") from error
    if end != unit.end:
        raise DamagedError(f"the last DIE ends at {end:#x}, after its unit's end {unit.end:#x}")
    return fields_by_class


def _scan_dies(data: bytes, unit: CompileUnit) -> tuple[list[list[int]], int]:  # noqa: C901 - a call would double its time
    fields_by_class: list[list[int]] = [[] for _ in AttributeClass]
    programs, position, end = _ScanPrograms(unit), unit.children_offset, unit.end
    while position < end:
        code = data[position]
        position += 1
        if code > 0x7F:
            cursor = Cursor(data, position - 1)
            code, position = cursor.read_uleb(), cursor.position
        program = programs[code]
        if program.__class__ is int:
            position += program
            continue
        steps, rest = program  # type: ignore[misc]
        for skip, size, attribute_class in steps:
            position += skip
            if size >= 0:
                fields_by_class[attribute_class].append(
                    int.from_bytes(data[position : position + size], "little")
                    if attribute_class in _INDICES
                    else position
                )
                position += size
            elif size == _STRING:
                position = data.find(0, position) + 1 or len(data) + 1
            else:
                number = data[position]
                if size < _BLOCK:
                    number = int.from_bytes(data[position : position + _LENGTH_SIZES[size]], "little")
                    position += _LENGTH_SIZES[size]
                elif number > 0x7F:
                    cursor = Cursor(data, position)
                    number, position = cursor.read_uleb(), cursor.position
                else:
                    position += 1
                if size == _LEB:
                    if attribute_class:
                        fields_by_class[attribute_class].append(number)
                else:
                    if attribute_class and data.find(OP_ADDR, position, position + number) >= 0:
                        fields_by_class[attribute_class] += find_address_operands(
                            data, position, position + number, unit.encoding
                        )
                    position += number
        position += rest
    return fields_by_class, position
