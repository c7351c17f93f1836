"""Targets of the data fields that point into code: jump-table entries and self-relative offsets.

A PIC jump-table entry is relative to its table's base, and no relocation names that base. Any address that the program
refers to is a candidate, but so is a biased pointer: `weights - 4` can be the last entry of the preceding table. So
every candidate is tried, and an entry's target range covers all readings that the code does not rule out.
"""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.references.tables import RelocatedFields, TargetRange, get_field_sizes, wrap_addresses
from aslp_rewrite.util.arrays import (
    BoolArray,
    Int64Array,
    expand_ranges,
    find_floor_index,
    is_in_sorted,
    mark_run_starts,
    sort_unique,
    to_int64,
)

# Compilers emit no shorter table, so fewer absolute pointers into a function are not evidence of one.
_MIN_ENTRY_COUNT = 3
# How many candidates before its nearest one are tried for a table that no indirect jump uses.
_MAX_HEADER_CANDIDATES = 4
_NO_ADDRESS = 1 << 62


class _Candidates(NamedTuple):
    """Candidate bases. A dispatcher is a function that has an indirect jump and refers to the base."""

    address: Int64Array  # sorted
    dispatcher_keys: Int64Array  # sorted values of base index * atom count + dispatcher atom


class _Groups(NamedTuple):
    """Runs of entries that share their nearest candidate base, and so their true base."""

    first: Int64Array
    stop: Int64Array
    base_index: Int64Array
    is_contiguous: BoolArray  # its first entry directly follows the last entry of the preceding group


def find_entry_targets(
    program: Program, all_fields: RelocatedFields, entries: RelocatedFields, into_code: BoolArray
) -> TargetRange:
    """Return the possible targets of `entries`: fields outside code, in address order, that name a section.

    `into_code` masks those whose section is executable. `all_fields` has every relocated field of the file.
    """
    candidates = _find_candidates(program, all_fields, entries.field_address)
    nearest = find_floor_index(candidates.address, entries.field_address)
    first = np.flatnonzero(mark_run_starts(nearest) | mark_run_starts(into_code))
    is_contiguous = entries.field_address[first] == (entries.field_address + get_field_sizes(entries.kind))[first - 1]
    groups = _Groups(first, np.append(first[1:], len(entries)), nearest[first], is_contiguous)
    group_of_entry = np.repeat(np.arange(len(first)), groups.stop - first)
    reader = _TableReader(program, entries, into_code, candidates, groups)

    every_group = np.arange(len(first))
    reader.try_bases(every_group, groups.base_index, continues_anywhere=False)
    unconfirmed = np.flatnonzero((reader.lowest[1] == _NO_ADDRESS) & entries.has_unknown_base[first] & into_code[first])
    for distance in range(_MAX_HEADER_CANDIDATES):
        reader.try_bases(unconfirmed, (groups.base_index[unconfirmed] - distance).clip(0), continues_anywhere=True)

    is_confirmed = (reader.lowest[1] != _NO_ADDRESS).astype(np.int64)
    lowest_base = reader.lowest[is_confirmed, every_group][group_of_entry]
    highest_base = reader.highest[is_confirmed, every_group][group_of_entry]
    is_unexplained = lowest_base == _NO_ADDRESS
    run_start = np.maximum.accumulate(np.where(is_contiguous, 0, every_group))
    lowest_base[is_unexplained] = candidates.address[groups.base_index[run_start]][group_of_entry[is_unexplained]]
    self_hits = np.logical_and.reduceat(into_code & program.code.may_start_instruction(entries.target_address), first)
    may_be_self_relative = self_hits[group_of_entry]
    lowest_base = np.where(is_unexplained & may_be_self_relative, entries.field_address, lowest_base)
    highest_base = np.where(is_unexplained | may_be_self_relative, entries.field_address, highest_base)
    return TargetRange(
        entries.target_address + (lowest_base - entries.field_address) * entries.has_unknown_base,
        entries.target_address + (highest_base - entries.field_address) * entries.has_unknown_base,
        reader.is_jump_table[group_of_entry],
    )


def _find_candidates(program: Program, fields: RelocatedFields, entry_addresses: Int64Array) -> _Candidates:
    plan, atoms, code = program.plan, program.atoms, program.code
    rows = np.flatnonzero(~fields.has_unknown_base & ~fields.is_branch)
    referrer, address = fields.field_address[rows], fields.target_address[rows]
    if program.elf.word_size == 4:
        # `call thunk; add $table-.,%ebx` is relative to the start of the instruction.
        offsets = fields[fields.has_unknown_base & code.contains(fields.field_address)]
        offset_targets = wrap_addresses(
            offsets.target_address - offsets.field_address + code.find_instruction_start(offsets.field_address), 4
        )
        referrer, address = np.append(referrer, offsets.field_address), np.append(address, offset_targets)
    is_near = (address >= plan.start[plan.find_section(entry_addresses[:1])[0]]) & (address <= entry_addresses[-1])
    referrer_atom, address = atoms.find(referrer[is_near]), address[is_near]
    bases = sort_unique(np.append(address, plan.start))
    has_indirect_jump = np.zeros(len(atoms), bool)
    has_indirect_jump[atoms.find(program.indirect_jumps)] = True
    rows = np.flatnonzero(has_indirect_jump[referrer_atom])
    return _Candidates(bases, sort_unique(find_floor_index(bases, address[rows]) * len(atoms) + referrer_atom[rows]))


class _TableReader:
    """Collects, for each group, the range of bases under which all of its entries point to instructions.

    Row 1 of `lowest` and `highest` has the confirmed bases, under which an entry also points into a dispatcher.
    """

    def __init__(
        self, program: Program, entries: RelocatedFields, into_code: BoolArray, candidates: _Candidates, groups: _Groups
    ) -> None:
        self._program, self._entries, self._into_code = program, entries, into_code
        self._candidates, self._groups = candidates, groups
        self.lowest = np.full((2, len(groups.first)), _NO_ADDRESS)
        self.highest = np.zeros((2, len(groups.first)), np.int64)
        self.is_jump_table = np.zeros(len(groups.first), bool)

    def try_bases(self, group: Int64Array, base_index: Int64Array, continues_anywhere: bool) -> None:
        """Read each `group` from the paired `base_index`, then each following group for as long as the reading holds.

        A reading continues into a contiguous group, or with `continues_anywhere` into any unconfirmed one.
        """
        groups = self._groups
        may_continue = groups.is_contiguous | continues_anywhere & (self.lowest[1] == _NO_ADDRESS)
        is_confirmed, first_group = np.zeros(len(group), bool), group
        while len(group):
            all_hit, any_dispatched = self._read_groups(group, base_index)
            group, base_index, first_group = group[all_hit], base_index[all_hit], first_group[all_hit]
            is_confirmed, base = (is_confirmed | any_dispatched)[all_hit], self._candidates.address[base_index]
            np.minimum.at(self.lowest, (to_int64(is_confirmed), group), base)
            np.maximum.at(self.highest, (to_int64(is_confirmed), group), base)
            is_relative, is_dispatched = self._entries.has_unknown_base[groups.first[group]], any_dispatched[all_hit]
            is_table = is_dispatched & (
                is_relative | (groups.stop[group] - groups.first[first_group] >= _MIN_ENTRY_COUNT)
            )
            self.is_jump_table[expand_ranges(first_group[is_table], group[is_table] + 1)[0]] = True
            # An absolute entry reads alike from every base, so only leaving the dispatcher ends its table.
            is_open = is_relative | is_dispatched
            rows = np.flatnonzero(np.append(may_continue, False)[group + 1] & is_open)
            group, base_index = group[rows] + 1, base_index[rows]
            is_confirmed, first_group = is_confirmed[rows], first_group[rows]

    def _read_groups(self, group: Int64Array, base_index: Int64Array) -> tuple[BoolArray, BoolArray]:
        """Return whether all entries of each `group` hit an instruction, and whether any lies in a dispatcher."""
        entries, atoms, first, stop = self._entries, self._program.atoms, self._groups.first, self._groups.stop
        rows, origin = expand_ranges(first[group], stop[group])
        base = self._candidates.address[base_index][origin]
        target = entries.target_address[rows] + (base - entries.field_address[rows]) * entries.has_unknown_base[rows]
        offsets = np.flatnonzero(mark_run_starts(origin))
        all_hit = np.logical_and.reduceat(
            self._into_code[rows] & self._program.code.may_start_instruction(target), offsets
        )
        keys = base_index[origin] * len(atoms) + atoms.find(target - 1)
        return all_hit, np.logical_or.reduceat(is_in_sorted(keys, self._candidates.dispatcher_keys), offsets)
