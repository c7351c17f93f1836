"""Rewrites all debug sections of a file for an AddressMap."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from aslp_rewrite.dwarf import constants as dw
from aslp_rewrite.dwarf.abbreviations import AttributeClass, is_section_offset
from aslp_rewrite.dwarf.address_tables import rewrite_address_table, rewrite_aranges, rewrite_frames
from aslp_rewrite.dwarf.errors import add_record_context, make_unsupported_error, require_offset
from aslp_rewrite.dwarf.lines import rewrite_lines
from aslp_rewrite.dwarf.list_writer import move_addresses, write_lists
from aslp_rewrite.dwarf.lists import LOCATIONS, RANGES, ListReader, get_unit_range_list, read_code_ranges
from aslp_rewrite.dwarf.scan import scan_unit
from aslp_rewrite.dwarf.sections import DebugSections
from aslp_rewrite.dwarf.unit_ranges import convert_unit_die, encode_zero, replace_declarations
from aslp_rewrite.dwarf.units import (
    UNIT_SECTIONS,
    AttributeValue,
    CompileUnit,
    find_address_entry,
    get_contiguous_range,
    read_units,
)
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.writer import NewSection, to_byte_array
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model.address_map import AddressMap
from aslp_rewrite.util.arrays import (
    BoolArray,
    ByteArray,
    Int64Array,
    find_floor_index,
    sort_unique,
    to_int64,
    view_unaligned,
)
from aslp_rewrite.util.threads import map_in_threads

# These hold no address, and refer only to DIEs, which keep their offsets.
_ADDRESS_FREE_SECTIONS = {
    *(".debug_str", ".debug_line_str", ".debug_str_offsets", ".debug_macinfo", ".debug_sup", ".gnu_debugaltlink"),
    *(".debug_names", ".debug_pubnames", ".debug_pubtypes", ".debug_gnu_pubnames", ".debug_gnu_pubtypes"),
    ".debug_gdb_scripts",
}
_MACRO_HAS_WIDE_OFFSETS, _MACRO_HAS_LINE_OFFSET = 1, 2


class RewrittenDebugInfo(NamedTuple):
    sections: list[NewSection]
    dropped_names: list[str]


class _OffsetFields:
    """The fields that hold offsets into sections that are about to change."""

    def __init__(self) -> None:
        self._field_offsets: dict[tuple[str, str, int], list[Int64Array]] = defaultdict(list)

    def add(self, target: str, containing_section: str, size: int, field_offsets: Int64Array | list[int]) -> None:
        self._field_offsets[target, containing_section, size].append(to_int64(field_offsets))

    def update(
        self, target: str, map_offsets: Callable[[Int64Array], Int64Array], contents: dict[str, ByteArray]
    ) -> None:
        for (referenced_section, containing_section, size), parts in self._field_offsets.items():
            if referenced_section == target:
                fields, field_offsets = (
                    view_unaligned(contents[containing_section], f"<u{size}"),
                    sort_unique(np.concatenate(parts)),
                )
                fields[field_offsets] = map_offsets(to_int64(fields[field_offsets]))


class _DwarfRewriter:
    def __init__(self, sections: DebugSections, address_map: AddressMap) -> None:
        self.sections, self.address_map, self.word = sections, address_map, sections.word_size
        self.contents = {name: sections.copy(name) for name in (*UNIT_SECTIONS, ".debug_macro")}
        self.readers = {
            name: ListReader(sections, list_kind, name)
            for list_kind in (RANGES, LOCATIONS)
            for name in (list_kind.dwarf4_section, list_kind.section)
        }
        self.offsets = _OffsetFields()
        self.end_entries: list[int] = []
        self.converted: dict[str, list[tuple[CompileUnit, int]]] = defaultdict(list)
        self.declarations: dict[tuple[int, int], bytes] = {}

    def rewrite_child_dies(self, unit: CompileUnit) -> None:
        data, size = self.contents[unit.section], unit.encoding.offset_size
        fields_by_class = scan_unit(self.sections[unit.section], unit)
        starts = (
            fields_by_class[AttributeClass.EXPRESSION]
            + fields_by_class[AttributeClass.ADDRESS]
            + fields_by_class[AttributeClass.FUNCTION]
        )
        field_offsets = to_int64(
            starts + fields_by_class[AttributeClass.END_ADDRESS] + fields_by_class[AttributeClass.LABEL]
        )
        is_end = np.arange(len(field_offsets)) >= len(starts)
        if fields_by_class[AttributeClass.LABEL]:
            is_end[-len(fields_by_class[AttributeClass.LABEL]) :] = self._is_function_end(
                data,
                to_int64(fields_by_class[AttributeClass.LABEL]),
                to_int64(fields_by_class[AttributeClass.FUNCTION]),
            )
        move_addresses(data, field_offsets, self.word, self.address_map, is_end)
        self.end_entries += [
            find_address_entry(self.sections, unit.address_table, index)
            for index in fields_by_class[AttributeClass.END_INDEX]
        ]
        for list_kind, by_offset, by_index in (
            (RANGES, AttributeClass.RANGES, AttributeClass.RANGES_INDEX),
            (LOCATIONS, AttributeClass.LOCATIONS, AttributeClass.LOCATIONS_INDEX),
        ):
            reader = self.readers[list_kind.get_section_name(unit)]
            lists = view_unaligned(data, f"<u{size}")[fields_by_class[by_offset]].tolist()
            lists += [reader.resolve_index(unit, index) for index in fields_by_class[by_index]]
            reader.read(unit, lists + (get_unit_range_list(reader, unit) if list_kind is RANGES else []))
            self.offsets.add(
                reader.name,
                unit.section,
                size,
                fields_by_class[by_offset] + (fields_by_class[AttributeClass.VIEWS] if list_kind is LOCATIONS else []),
            )

    def _is_function_end(self, data: ByteArray, labels: Int64Array, functions: Int64Array) -> BoolArray:
        """Return a mask of the `labels` that move with the preceding byte, since it is in their function's run."""
        words = view_unaligned(data, f"<u{self.word}")
        if not len(functions):
            return np.zeros(len(labels), bool)
        address, function = to_int64(words[labels]), to_int64(words[functions[find_floor_index(functions, labels)]])
        return (address > function) & (self.address_map.find_run(address - 1) == self.address_map.find_run(function))  # type: ignore[no-any-return]

    def rewrite_unit_die(self, unit: CompileUnit) -> None:
        attributes, data = unit.attributes, self.contents[unit.section]
        targets = {dw.AT_stmt_list: ".debug_line", dw.AT_ranges: RANGES.get_section_name(unit)}
        targets |= {dw.AT_rnglists_base: RANGES.section, dw.AT_loclists_base: LOCATIONS.section}
        for name, target in targets.items():
            if (value := attributes.get(name)) and value.form != dw.FORM_rnglistx:
                if not is_section_offset(value.form, unit.encoding):
                    raise DamagedError(f"attribute {name:#x} has the form {value.form:#x}, which is no section offset")
                require_offset(f"attribute {name:#x}", value.number, target, len(self.sections[target]))
                self.offsets.add(target, unit.section, value.size, [value.field_offset])
        self.offsets.add(
            ".debug_abbrev", unit.section, unit.abbreviation_offset.size, [unit.abbreviation_offset.field_offset]
        )
        if (macros := unit.get_number(dw.AT_macros, dw.AT_GNU_macros)) is not None:
            self._add_macro_header(macros)
        move_addresses(
            data,
            to_int64([v.field_offset for v in attributes.values() if v.form == dw.FORM_addr]),
            self.word,
            self.address_map,
        )
        zeroed_values: list[AttributeValue] = []
        if unit.encoding.version < 5 and unit.base_address:
            if attributes[dw.AT_low_pc].form != dw.FORM_addr:
                raise make_unsupported_error("an indexed base address before DWARF 5")
            zeroed_values.append(attributes[dw.AT_low_pc])
        if get_contiguous_range(self.sections, unit):
            conversion = convert_unit_die(unit)
            self.declarations[unit.abbreviation_table.spans[unit.abbreviation_code]] = conversion.declaration
            self.converted[RANGES.get_section_name(unit)].append((unit, conversion.ranges_field_offset))
            zeroed_values += conversion.zeroed_values
        for value in zeroed_values:
            data[value.field_offset :][: value.size] = to_byte_array(encode_zero(value))

    def _add_macro_header(self, offset: int) -> None:
        with add_record_context(".debug_macro", offset):
            cursor = Cursor(self.sections[".debug_macro"], offset + 2)
            if (flags := cursor.read_byte()) & _MACRO_HAS_LINE_OFFSET:
                size = 8 if flags & _MACRO_HAS_WIDE_OFFSETS else 4
                self.offsets.add(".debug_line", ".debug_macro", size, [cursor.position])
                require_offset(
                    "debug_line_offset", cursor.read_uint(size), ".debug_line", len(self.sections[".debug_line"])
                )

    def read_dwo_range_lists(self, units: list[CompileUnit]) -> None:
        """Read the range lists of split `units` before DWARF 5, which only their .dwo files refer to."""
        reader = self.readers[RANGES.dwarf4_section]
        owning_units = {
            unit.attributes[dw.AT_GNU_ranges_base].number: unit
            for unit in units
            if dw.AT_GNU_ranges_base in unit.attributes
        }
        position, owning_unit = min(owning_units, default=len(reader.data)), None
        while position < len(reader.data):
            owning_unit = owning_units.get(position, owning_unit)
            assert owning_unit is not None
            reader.read(owning_unit, [position])
            position = reader.ends[position]

    def write_lists(self, reader: ListReader) -> None:
        converted = self.converted[reader.name]
        extents = [read_code_ranges(self.sections, unit) for unit, _ in converted]
        begin, end = to_int64(extents).reshape(-1, 2).T
        written = write_lists(reader, self.word, self.address_map, (begin, end))
        self.contents[reader.name] = written.data
        self.offsets.update(reader.name, written.map_offsets, self.contents)
        for (unit, field_offset), offset in zip(converted, written.added.tolist(), strict=True):
            view_unaligned(self.contents[unit.section], f"<u{unit.encoding.offset_size}")[field_offset] = offset


def rewrite_debug_info(elf: ElfFile, address_map: AddressMap) -> RewrittenDebugInfo:
    """Return the debug sections of `elf`, translated by `address_map`, and the names of those that are dropped."""
    sections = DebugSections(elf)
    rewriter, units = _DwarfRewriter(sections, address_map), read_units(sections)
    contents = rewriter.contents
    for unit in units:
        with add_record_context(unit.section, unit.offset):
            rewriter.rewrite_child_dies(unit)
            rewriter.rewrite_unit_die(unit)
    rewriter.read_dwo_range_lists(units)
    for reader in rewriter.readers.values():
        rewriter.write_lists(reader)
    spliced = {
        ".debug_line": rewrite_lines(sections[".debug_line"], elf.word_size, address_map),
        ".debug_abbrev": replace_declarations(sections[".debug_abbrev"], rewriter.declarations),
    }
    for name, section in spliced.items():
        contents[name] = section.data
        rewriter.offsets.update(name, section.map_offsets, contents)
    contents[".debug_addr"] = rewrite_address_table(sections, units, rewriter.end_entries, address_map)
    contents[".debug_aranges"] = rewrite_aranges(sections[".debug_aranges"], elf.word_size, address_map)
    contents[".debug_frame"] = rewrite_frames(sections, address_map)

    names = [
        name
        for name in {**sections.headers, **contents}
        if name in _ADDRESS_FREE_SECTIONS or len(contents.get(name, ()))
    ]
    packed = map_in_threads(
        lambda name: sections.pack(name, contents[name]) if name in contents else sections.get_unchanged(name), names
    )
    return RewrittenDebugInfo(packed, [name for name in sections.headers if name not in names])
