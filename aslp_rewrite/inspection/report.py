"""Collects the measurements of `inspect`, and formats them as tables."""

import os
from typing import NamedTuple

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import AslpError, StrPath, add_path_context
from aslp_rewrite.inspection.layout_entropy import LayoutEntropy, measure_layout_entropy
from aslp_rewrite.layout.assign import assign_addresses
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap
from aslp_rewrite.options import Options, Progress, ignore_progress
from aslp_rewrite.prepared_file import PreparedFile, open_or_prepare, open_stored
from aslp_rewrite.util.files import read_file
from aslp_rewrite.util.text_table import TextTable


class GadgetSurvival(NamedTuple):
    gadgets: int  # the number examined
    kept_address: float
    kept_distance: float  # from one leaked function pointer, averaged over several


class Inspection(NamedTuple):
    path: str
    entropy: LayoutEntropy
    survival: GadgetSurvival | None
    rewrite_map: RewriteMap
    before: Layout
    after: Layout
    is_example: bool  # `after` was generated for the page, and no file has that layout


def inspect_file(
    path: StrPath, rewritten: StrPath | None = None, *, progress: Progress = ignore_progress
) -> Inspection:
    """Measure the file at `path`. With its output `rewritten`, also measure which gadgets survive."""
    with add_path_context(path):
        data = read_file(path)[0]
        file = open_or_prepare(data, progress)
        rewrite_map, name = file.rewrite_map, os.fspath(path)
        entropy = measure_layout_entropy(rewrite_map)
        if rewritten is None:
            after = file.layout if file.is_permuted else assign_addresses(rewrite_map, Options(), 0)
            return Inspection(name, entropy, None, rewrite_map, rewrite_map.linked, after, not file.is_permuted)
    from aslp_rewrite.inspection.gadgets import measure_survival

    with add_path_context(rewritten):
        output = _open_output(file, rewritten)
        progress("finding gadgets")
        survival = GadgetSurvival(*measure_survival(data, output.elf.data))
    return Inspection(name, entropy, survival, rewrite_map, file.layout, output.layout, False)


def _open_output(file: PreparedFile, path: StrPath) -> PreparedFile:
    output = open_stored(ElfFile(read_file(path)[0]))
    if output is None or (output.rewrite_map.regions, output.rewrite_map.segments) != (
        file.rewrite_map.regions,
        file.rewrite_map.segments,
    ):
        raise AslpError("it was not made from the first file", "name the original first, and its output second")
    return output


def build_tables(inspection: Inspection) -> list[TextTable]:
    entropy, survival = inspection.entropy, inspection.survival
    address_kind = "address" if inspection.rewrite_map.header.is_fixed_address else "offset from the load address"
    bits = {"a function": entropy.function_bits, "an object": entropy.object_bits}
    tables = [
        TextTable(
            f"Shuffled sections (the segments {entropy.segments})",
            ["section", "contents", "count", "units", "bytes", "largest unit"],
            [[row.name, row.member_kind, *(f"{number:,}" for number in row[2:])] for row in entropy.sections],
        ),
        TextTable(
            "Adjacency constraints",
            ["reason", "count", "units", "removed by"],
            [[row.reason, f"{row.members:,}", f"{row.units:,}", row.remedy] for row in entropy.constraints],
        ),
        TextTable(
            "Bits to guess, on top of the kernel's ASLR",
            ["target", address_kind, "given a neighbour's address"],
            [[name, f"{estimate.address:.1f}", f"{estimate.given_neighbour:.1f}"] for name, estimate in bits.items()],
        ),
    ]
    if survival:
        row = [f"{survival.gadgets:,}", f"{survival.kept_address:.3%}", f"{survival.kept_distance:.3%}"]
        tables.append(
            TextTable(
                "ROP gadgets", ["examined", "kept their address", "kept their distance from a leaked function"], [row]
            )
        )
    return [table for table in tables if table.rows]
