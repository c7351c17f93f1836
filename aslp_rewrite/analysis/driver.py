"""The passes from a linked file to its map.

Each pass reads only the results of earlier ones. Those that find constraints return them, and their order does not
matter, except that thunks are planned last: a short jump needs one only if nothing else links its two ends.
"""

from typing import NamedTuple

from aslp_rewrite.analysis.build_map import Analysis, MapInputs, build_map
from aslp_rewrite.analysis.constraints import control_flow, implicit_tables, labels, offset_tables, opaque_code
from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, combine_constraints, join_constraints
from aslp_rewrite.analysis.constraints.alignment import compute_alignments
from aslp_rewrite.analysis.constraints.biased_pointers import find_resolved_bias_constraints
from aslp_rewrite.analysis.constraints.segments import find_segment_constraint
from aslp_rewrite.analysis.constraints.thunks import plan_thunks
from aslp_rewrite.analysis.partition.program import Program, partition_program
from aslp_rewrite.analysis.references.collect import collect_references
from aslp_rewrite.analysis.references.dynamic_relocations import DynamicRelocations, read_dynamic_relocations
from aslp_rewrite.analysis.references.resolved_branches import ResolvedBranches, find_resolved_branches
from aslp_rewrite.analysis.references.source_files import SourceFileIndex
from aslp_rewrite.analysis.references.static_relocations import StaticRelocations, read_static_relocations
from aslp_rewrite.analysis.references.symbol_targets import SymbolTargets, find_region_anchor, resolve_symbol_tables
from aslp_rewrite.analysis.references.synthetic_sections import find_pinned_slots
from aslp_rewrite.analysis.references.tables import ResolvedReferences
from aslp_rewrite.analysis.references.targets import TargetContext
from aslp_rewrite.analysis.validate import validate_linked_file
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.options import Progress
from aslp_rewrite.util.arrays import BoolArray


class _Facts(NamedTuple):
    """What the relocations, the symbols and the decoded code state, before any reference is given its target."""

    program: Program
    dynamic: DynamicRelocations
    static: StaticRelocations
    symbol_tables: list[SymbolTargets]  # .symtab first
    branches: ResolvedBranches
    source_files: SourceFileIndex


def analyse_file(elf: ElfFile, progress: Progress) -> Analysis:
    symbols = validate_linked_file(elf)
    progress("decoding")
    program = partition_program(elf, symbols)

    progress("reading relocations")
    facts = _read_facts(program)
    static, symtab = facts.static, facts.symbol_tables[0]

    progress("finding what can move apart")
    got_anchor = find_region_anchor(program, static.got_base)
    context = TargetContext(
        program,
        facts.source_files,
        symtab.target_atom,
        got_anchor,
        facts.branches.get_pc_sites,
        static.unnamed_pointers,
    )
    references, target_constraints = collect_references(context, static, facts.dynamic, facts.branches.references)
    falls_through, flow_constraints = control_flow.find_fall_through_constraints(program, static.fields)
    is_padding_referenced, padding_constraints = control_flow.find_padding_constraints(program, static.fields)
    may_contain_data: BoolArray = facts.branches.may_contain_data | is_padding_referenced
    constraints = join_constraints(
        [target_constraints, flow_constraints, padding_constraints, *_find_other_constraints(facts, references)]
    )
    thunks, jump_constraints = plan_thunks(
        program, facts.branches.short_jumps, falls_through | may_contain_data, combine_constraints(program, constraints)
    )

    progress("building the map")
    inputs = MapInputs(
        links=combine_constraints(program, join_constraints([constraints, jump_constraints])),
        alignments=compute_alignments(program, may_contain_data, facts.symbol_tables),
        is_pinned_slot=find_pinned_slots(program, static, facts.dynamic),
        segment_constraint=find_segment_constraint(program, static.fields, facts.symbol_tables),
        references=references,
        got_anchor=got_anchor,
        symbol_tables=facts.symbol_tables,
        thunks=thunks,
    )
    return build_map(program, inputs)


def _read_facts(program: Program) -> _Facts:
    dynamic = read_dynamic_relocations(program)
    static = read_static_relocations(program, dynamic)
    symbol_tables = resolve_symbol_tables(program, static.fields)
    branches = find_resolved_branches(program, static)
    source_files = SourceFileIndex(program, symbol_tables[0].target_atom, static.fields, *branches.linked_atoms)
    return _Facts(program, dynamic, static, symbol_tables, branches, source_files)


def _find_other_constraints(facts: _Facts, references: ResolvedReferences) -> list[AdjacencyConstraints]:
    """Run the passes whose only result is their constraints."""
    program, _, static, symbol_tables, branches, source_files = facts
    return [
        *(table.boundary_constraints for table in symbol_tables),
        labels.find_label_constraints(program, symbol_tables),
        control_flow.find_resolved_operand_constraints(program, branches),
        opaque_code.find_opaque_code_constraints(program, static, branches, source_files),
        find_resolved_bias_constraints(program, static, branches, source_files),
        implicit_tables.find_implicit_table_constraints(program, references, symbol_tables[0].target_atom),
        offset_tables.find_split_dwarf_constraints(program),
        offset_tables.find_sframe_constraints(program),
        offset_tables.find_straddling_field_constraints(program, references),
    ]
