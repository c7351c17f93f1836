"""Line tables: decoded into rows, split where the code is split, and encoded again."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aslp_rewrite.dwarf.encoding import (
    Column,
    Spliced,
    encode_fixed,
    encode_leb,
    encode_literal,
    join_columns,
    splice_ranges,
)
from aslp_rewrite.dwarf.errors import add_record_context, make_unsupported_error
from aslp_rewrite.dwarf.sections import Contribution, iter_contributions
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model.address_map import AddressMap
from aslp_rewrite.util.arrays import (
    BoolArray,
    ByteArray,
    Columns,
    Int64Array,
    mark_run_starts,
    to_int64,
    view_unaligned,
)

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE_STMT, _BASIC_BLOCK = range(1, 8)
_CONST_ADD_PC, _FIXED_ADVANCE_PC, _PROLOGUE_END, _EPILOGUE_BEGIN = range(8, 12)
_END_SEQUENCE, _SET_ADDRESS, _SET_DISCRIMINATOR = 1, 2, 4
# A row's flags have the bit of the opcode that sets each, and bit 0 for the end of a sequence.
_END_FLAG, _NEGATED_FLAG = 1, 1 << _NEGATE_STMT
_DISCRIMINATOR_SHIFT = 12
_BATCH_SIZE = 1 << 20
_SECTION = ".debug_line"
_MAX_REGISTER = 1 << 48


class _LineProgram(NamedTuple):
    contribution: Contribution
    start: int
    line_base: int
    line_range: int
    opcode_base: int


@dataclass(frozen=True)
class _LineRows(Columns):
    address: Int64Array
    line: Int64Array
    file: Int64Array
    column: Int64Array
    flags: Int64Array  # with the discriminator above them
    program: Int64Array


def rewrite_lines(data: bytes, word_size: int, address_map: AddressMap) -> Spliced:
    """Return the .debug_line section `data` with every line program translated by `address_map`."""
    contributions = list(iter_contributions(data, _SECTION))
    programs = [
        program
        for contribution in contributions
        if (program := _read_header(data, contribution)).start < contribution.end
    ]
    starts, ends = (
        to_int64([program.start for program in programs]),
        to_int64([program.contribution.end for program in programs]),
    )
    bodies, sizes = [np.zeros(0, np.uint8)], [to_int64()]
    edges = np.flatnonzero(mark_run_starts(starts // _BATCH_SIZE)).tolist()
    for first, stop in zip(edges, [*edges[1:], len(programs)], strict=False):
        batch = programs[first:stop]
        rows = _LineRows.join([_decode_program(data, program, index) for index, program in enumerate(batch)])
        rows = _split_rows(rows, address_map)
        body, row_sizes = _encode_rows(rows, batch, word_size)
        bodies.append(body)
        sizes.append(to_int64(np.bincount(rows.program, row_sizes, len(batch))))
    spliced = splice_ranges(np.frombuffer(data, np.uint8), starts, ends, np.concatenate(bodies), np.concatenate(sizes))
    for contribution in contributions:
        body_start, end = spliced.map_offsets(to_int64([contribution.body_offset, contribution.end])).tolist()
        view_unaligned(spliced.data, f"<u{contribution.offset_size}")[body_start - contribution.offset_size] = (
            end - body_start
        )
    return spliced


def _read_header(data: bytes, contribution: Contribution) -> _LineProgram:
    with add_record_context(_SECTION, contribution.offset):
        cursor = Cursor(data, contribution.body_offset)
        version = cursor.read_uint(2)
        if not 2 <= version <= 5:
            raise make_unsupported_error(f"line table version {version}")
        cursor.read_bytes(2 * (version >= 5))
        header_length = cursor.read_uint(contribution.offset_size)
        start = cursor.position + header_length
        instruction_length, operation_count = cursor.read_byte(), cursor.read_byte() if version >= 4 else 1
        if instruction_length != 1 or operation_count > 1:
            raise make_unsupported_error(
                f"{operation_count} operation(s) in an instruction of length {instruction_length}"
            )
        _, line_base, line_range, opcode_base = cursor.read_bytes(4)
        if not cursor.position <= start <= contribution.end:
            raise DamagedError(
                f"header_length={header_length} does not fit unit_length={contribution.end - contribution.body_offset}"
            )
        if not line_range or not opcode_base:
            raise DamagedError(f"line_range={line_range} and opcode_base={opcode_base} must both be positive")
    return _LineProgram(contribution, start, (line_base ^ 0x80) - 0x80, line_range, opcode_base)


def _decode_program(data: bytes, program: _LineProgram, index: int) -> _LineRows:
    with add_record_context(_SECTION, program.contribution.offset):
        values = _run_state_machine(data[program.start : program.contribution.end], program)
        if values and not values[-1] & _END_FLAG:
            raise DamagedError("the last sequence has no DW_LNE_end_sequence")
        try:
            address, *registers = to_int64(values).reshape(-1, 5).T
        except OverflowError as error:
            raise DamagedError(f"a register has the value {max(values, key=abs):#x}, which exceeds 64 bits") from error
        for name, column in zip(("line", "file", "column", "discriminator"), registers, strict=True):
            for value in column[(column <= -_MAX_REGISTER) | (column >= _MAX_REGISTER)][:1]:
                raise DamagedError(f"a row has {name}={value}")
    return _LineRows(address, *registers, np.full(len(address), index))  # type: ignore[call-arg]


def _run_state_machine(data: bytes, program: _LineProgram) -> list[int]:  # noqa: C901 - one loop, for speed
    """Return five values for each row of the opcodes in `data`."""
    opcode_base, position, end = program.opcode_base, 0, len(data)
    steps = [divmod(opcode - opcode_base, program.line_range) for opcode in range(256)]
    steps = [(advance, line + program.line_base) for advance, line in steps]
    rows: list[int] = []
    address, line, file, column, flags = 0, 1, 1, 0, 0
    cursor = Cursor(data)
    while position < end:
        opcode = data[position]
        position += 1
        if opcode >= opcode_base or opcode == _COPY:
            if opcode != _COPY:
                advance, lines = steps[opcode]
                address += advance
                line += lines
            rows += (address, line, file, column, flags)
            flags &= _NEGATED_FLAG
        elif opcode == _SET_COLUMN and position < end and data[position] < 0x80:
            column = data[position]
            position += 1
        elif opcode == _NEGATE_STMT:
            flags ^= _NEGATED_FLAG
        elif opcode == _CONST_ADD_PC:
            address += steps[255][0]
        elif opcode in (_BASIC_BLOCK, _PROLOGUE_END, _EPILOGUE_BEGIN):
            flags |= 1 << opcode
        else:
            cursor.position = position
            if opcode == _ADVANCE_LINE:
                line += cursor.read_sleb()
            elif opcode == _ADVANCE_PC:
                address += cursor.read_uleb()
            elif opcode == _SET_FILE:
                file = cursor.read_uleb()
            elif opcode == _SET_COLUMN:
                column = cursor.read_uleb()
            elif opcode == _FIXED_ADVANCE_PC:
                address += cursor.read_uint(2)
            elif opcode:
                raise make_unsupported_error(f"line table opcode {opcode}")
            else:
                size, extended = cursor.read_uleb(), cursor.read_byte()
                if extended == _SET_DISCRIMINATOR:
                    flags = flags % (1 << _DISCRIMINATOR_SHIFT) | cursor.read_uleb() << _DISCRIMINATOR_SHIFT
                elif extended == _SET_ADDRESS:
                    address = int.from_bytes(cursor.read_bytes(size - 1), "little", signed=size > 8)
                elif extended == _END_SEQUENCE:
                    rows += (address, line, file, column, flags | _END_FLAG)
                    address, line, file, column, flags = 0, 1, 1, 0, 0
                else:
                    raise make_unsupported_error(f"extended line table opcode {extended}")
            position = cursor.position
    return rows


def _split_rows(rows: _LineRows, address_map: AddressMap) -> _LineRows:
    """Return `rows` translated by `address_map`.

    A row covers the code up to the next row. It is repeated in each run that it overlaps, and each run ends a sequence.
    """
    is_end = rows.flags & _END_FLAG != 0
    sequence = np.cumsum(is_end) - is_end
    # A sequence of discarded code starts at 0, and may reach into real code.
    is_mapped = address_map.contains(rows.address[mark_run_starts(sequence)])[sequence]
    row_indices = np.flatnonzero(~is_end)
    begin, end, is_mapped = rows.address[row_indices], rows.address[row_indices + 1], is_mapped[row_indices]
    # A row that covers nothing, at the very end of its sequence, belongs to the code before it.
    is_trailing = (begin == rows.address[is_end][sequence[row_indices]]) & (
        begin != rows.address[mark_run_starts(sequence)][sequence[row_indices]]
    )
    subranges = address_map.split_ranges(
        np.where(is_mapped, begin - is_trailing, -1), np.where(is_mapped, np.maximum(end, begin), -1)
    )
    range_index = subranges.range_index
    begin = (
        np.where(is_mapped[range_index] & ~is_trailing[range_index], subranges.begin, begin[range_index])
        + subranges.shift
    )
    end = np.where(is_mapped[range_index], subranges.end, end[range_index]) + subranges.shift
    starts_sequence = mark_run_starts(sequence[row_indices][range_index]) | mark_run_starts(
        address_map.find_run(subranges.begin)
    )
    ends_sequence = np.append(starts_sequence[1:], True)[: len(starts_sequence)]
    subrange_index = np.repeat(np.arange(len(range_index)), 1 + ends_sequence)
    is_end_row = ~mark_run_starts(subrange_index)
    repeated = rows[row_indices[range_index][subrange_index]]
    flags = np.where(is_end_row, repeated.flags & _NEGATED_FLAG | _END_FLAG, repeated.flags)
    return _LineRows(
        np.where(is_end_row, end[subrange_index], begin[subrange_index]),
        repeated.line,
        repeated.file,
        repeated.column,
        flags,
        repeated.program,
    )


def _encode_rows(rows: _LineRows, programs: list[_LineProgram], word_size: int) -> tuple[ByteArray, Int64Array]:
    """Return the opcodes for `rows`, which belong to `programs`, and the size of each row's opcodes."""
    count, is_end = len(rows), rows.flags & _END_FLAG != 0
    starts_sequence = np.append(True, is_end[:-1])[:count]

    def compute_deltas(values: Int64Array, initial: int) -> Int64Array:
        return to_int64(values - np.where(starts_sequence, initial, np.roll(values, 1)))

    def encode_operation(opcode: int, operand: Column, present: BoolArray) -> list[Column]:
        return [encode_literal(count, opcode).mask(present), operand.mask(present)]

    advance, lines = compute_deltas(rows.address, 0), compute_deltas(rows.line, 1)
    sets_address = starts_sequence | (advance < 0)
    advance[sets_address] = 0
    line_base, line_range, opcode_base = to_int64([program[2:] for program in programs])[rows.program].T
    needs_advance_line = (
        is_end | (lines < line_base) | (lines >= line_base + line_range) | (lines - line_base + opcode_base > 255)
    )
    special = np.where(needs_advance_line, 0, lines) - line_base + opcode_base
    can_use_special = ~is_end & (line_base <= 0) & (line_base + line_range > 0) & (special <= 255)
    needs_advance_pc = ~can_use_special | (special + advance * line_range > 255)
    special += np.where(needs_advance_pc, 0, advance * line_range)
    discriminator = encode_leb(rows.flags >> _DISCRIMINATOR_SHIFT)
    has_discriminator = rows.flags >> _DISCRIMINATOR_SHIFT != 0
    return join_columns(
        [
            encode_literal(count, 0, 1 + word_size, _SET_ADDRESS).mask(sets_address),
            encode_fixed(rows.address, word_size).mask(sets_address),
            *encode_operation(_SET_FILE, encode_leb(rows.file), compute_deltas(rows.file, 1) != 0),
            *encode_operation(_SET_COLUMN, encode_leb(rows.column), compute_deltas(rows.column, 0) != 0),
            encode_literal(count, _NEGATE_STMT).mask(compute_deltas(rows.flags & _NEGATED_FLAG, 0) != 0),
            *(
                encode_literal(count, flag).mask(rows.flags >> flag & 1 != 0)
                for flag in (_BASIC_BLOCK, _PROLOGUE_END, _EPILOGUE_BEGIN)
            ),
            *encode_operation(0, encode_fixed(discriminator.length + 1, 1), has_discriminator),
            *encode_operation(_SET_DISCRIMINATOR, discriminator, has_discriminator),
            *encode_operation(
                _ADVANCE_LINE, encode_leb(lines, signed=True), (needs_advance_line | ~can_use_special) & (lines != 0)
            ),
            *encode_operation(_ADVANCE_PC, encode_leb(advance), needs_advance_pc & (advance != 0)),
            encode_fixed(np.where(can_use_special, special, _COPY), 1).mask(~is_end),
            encode_literal(count, 0, 1, _END_SEQUENCE).mask(is_end),
        ]
    )
