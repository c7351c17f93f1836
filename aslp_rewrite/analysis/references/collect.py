"""Gathers every field of the file that holds an address, with its target, into one table."""

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, join_constraints
from aslp_rewrite.analysis.references import synthetic_sections as synthetic
from aslp_rewrite.analysis.references.dynamic_relocations import DynamicRelocations
from aslp_rewrite.analysis.references.static_relocations import StaticRelocations
from aslp_rewrite.analysis.references.tables import ResolvedReferences, get_field_sizes
from aslp_rewrite.analysis.references.targets import TargetContext, resolve_targets
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import is_in_sorted


def collect_references(
    context: TargetContext, static: StaticRelocations, dynamic: DynamicRelocations, decoded: ResolvedReferences
) -> tuple[ResolvedReferences, AdjacencyConstraints]:
    """Return all references in address order, and the constraints that their ambiguous targets need.

    `decoded` has the references that the assembler resolved, which only decoding finds.
    """
    program = context.program
    slots, slot_constraints = resolve_targets(context, synthetic.find_symbol_slots(program, static, dynamic))
    relocated, field_constraints = resolve_targets(context, static.fields)
    named = [relocated, slots]
    loaded = _sort_by_address([table[is_in_sorted(table.field_address, dynamic.field_address)] for table in named])
    unnamed = [
        decoded,
        synthetic.find_other_slot_references(program, static, dynamic, slots.field_address),
        synthetic.find_plt_references(program, static.got_base),
        synthetic.find_relocation_table_references(program, dynamic, loaded),
        synthetic.find_dynamic_section_references(program),
        synthetic.find_unwind_references(program),
    ]
    # Where lld left zero for the loader to overwrite, only r_addend holds an address.
    has_addend = (dynamic.addend_address != 0) & is_in_sorted(dynamic.field_address, loaded.field_address)
    overwritten = dynamic.field_address[has_addend]
    blank = overwritten[program.elf.read(overwritten, program.elf.format.address) == 0]
    if len(blank):
        named = [table[~is_in_sorted(table.field_address, blank)] for table in named]
    return _sort_by_address([*named, *unnamed]), join_constraints([slot_constraints, field_constraints])


def _sort_by_address(tables: list[ResolvedReferences]) -> ResolvedReferences:
    joined = ResolvedReferences.join(tables)
    ordered = joined[np.argsort(joined.field_address, kind="stable")]
    for address in ordered.field_address[1:][np.diff(ordered.field_address) < get_field_sizes(ordered.kind[:-1])][:1]:
        raise DamagedError(f"two address fields overlap at {address:#x}")
    return ordered
