"""References into code that may mean `static_function + constant`, and not the function that holds the address.

The assembler reduces such a reference to a section and an offset, or resolves it outright, so the function that it
means is lost. It is one of the static functions of the referring source file.
"""

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, join_constraints, link_atoms
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.references.resolved_branches import ResolvedBranches
from aslp_rewrite.analysis.references.source_files import SourceFileIndex
from aslp_rewrite.analysis.references.static_relocations import StaticRelocations
from aslp_rewrite.elf import constants as c
from aslp_rewrite.model.rewrite_map import ConstraintReason
from aslp_rewrite.util.arrays import BoolArray, Int64Array, is_in_sorted, sort_unique

PATCHABLE_ENTRY_LIST = ("__patchable_function_entries",)
# These sections list the exact addresses of instructions, for the loader, a tracer or a runtime.
INSTRUCTION_LISTS = (
    *PATCHABLE_ENTRY_LIST,
    *("__mcount_loc", "__return_loc", "xray_instr_map", "__sancov_pcs", ".llvm_stackmaps", ".llvm_faultmaps"),
    *(".gcc_except_table", "__rseq_cs", "__rseq_exit_point_array", ".init_array", ".fini_array", ".preinit_array"),
)


def may_be_biased(program: Program, field_addresses: Int64Array, targets: Int64Array) -> BoolArray:
    """Return a mask of the fields at `field_addresses` whose `targets` are neither a function's entry nor a symbol."""
    atom, symbols = program.atoms.find(targets), program.symbols
    is_entry = (targets == program.atoms.start[atom]) & program.atoms.has_body[atom]
    if not is_entry.all():
        is_entry |= is_in_sorted(
            targets, np.sort(symbols.value[(symbols.section > 0) & (symbols.type != c.STT_SECTION)])
        )
    mask: BoolArray = ~is_entry & ~program.is_in_sections(field_addresses, INSTRUCTION_LISTS)
    return mask


def find_resolved_bias_constraints(
    program: Program, static: StaticRelocations, branches: ResolvedBranches, source_files: SourceFileIndex
) -> AdjacencyConstraints:
    """Link each possibly biased operand of `branches` to the static functions of its own input section."""
    atoms, operands = program.atoms, branches.operands
    # The large code model finds the GOT from the address of a `lea` itself.
    operands = operands[~operands.is_branch & (operands.target != operands.instruction_address)]
    operands = operands[~is_in_sorted(operands.target, sort_unique(static.got_sites))]
    addresses = operands.field_address[may_be_biased(program, operands.field_address, operands.target)]
    addresses = np.append(addresses, branches.outside_operands)
    atom = atoms.find(addresses)
    return join_constraints(
        link_atoms(atom, atoms.find_nearest_in_section(atoms.section[atom], edge), ConstraintReason.STATIC)
        for edge in source_files.find_static_function_span(addresses)
    )
