"""Damaged DWARF and restore data give an error that names the field. For a long run: python THIS_FILE COUNT SEED"""

import random
import struct
import sys
import tempfile
import traceback
import tracemalloc
import warnings
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import CASES, assert_refused, build_program, get_output, run_aslp

import aslp_rewrite
from aslp_rewrite.debug.line_lookup import LineLookup
from aslp_rewrite.dwarf.sections import DebugSections
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.emit.debug_info import move_debug_info
from aslp_rewrite.emit.restore import restore_prepared_file
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.prepared_file import open_or_prepare
from aslp_rewrite.storage.columns import (
    compress_bytes,
    decompress_bytes,
    pack_blobs,
    pack_columns,
    unpack_blobs,
    unpack_table,
)
from aslp_rewrite.storage.version1 import unpack_map
from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.util.files import read_file

SOURCE = CASES / "jump_tables.c"
BUILDS = [
    ("gcc", "-gdwarf-5", "-g3", "-fno-asynchronous-unwind-tables"),
    ("gcc", "-gdwarf-4", "-m32"),
    ("gcc", "-gdwarf-4", "-gsplit-dwarf"),
    ("gcc", "-gdwarf-5", "-gdwarf64"),
    ("gcc", "-g", "-gz"),
    ("clang-19", "-gdwarf-5", "-ffunction-sections"),
]
EXTREMES = [b"\0", b"\x7f", b"\x80", b"\xff", b"\0" * 4, b"\xff" * 4, b"\xff" * 8, b"\xff" * 11, b"\xff" * 7 + b"\x7f"]


def open_linked_file(path):
    return open_or_prepare(read_file(path)[0])


def build_samples(directory):
    return [
        open_linked_file(build_program(directory / "sample", SOURCE, *flags, compiler=name)) for name, *flags in BUILDS
    ]


def corrupt_bytes(data, rng):
    """Headers are at the start, so offsets near it are likelier."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset = rng.randrange(min(len(data), rng.choice([16, 64, len(data), len(data)])))
        value = rng.choice([rng.choice(EXTREMES), rng.randbytes(1), bytes([data[offset] ^ 1 << rng.randrange(8)])])
        data[offset : offset + len(value)] = list(value[: len(data) - offset])


def read_corrupted_dwarf(file, rng):
    """The parsers are called directly, so that no caller can convert an exception."""
    elf = ElfFile(file.elf.data.copy())
    corrupt_bytes(elf.get_contents(rng.choice(list(DebugSections(elf).headers.values()))), rng)
    if rng.random() < 0.2:
        LineLookup(elf).find_line(
            elf.get_section_by_name(".text").address + rng.randrange(elf.get_section_by_name(".text").size)
        )
    else:
        move_debug_info(file.rewrite_map, LaidOutFile(elf, file.layout), file.layout)


def restore_from_corrupted_data(file, rng):
    summary, table, kept = unpack_blobs(file.stored.restore_data, "sample", range(3, 4))
    items = [decompress_bytes(summary, "sample", 1 << 20), *unpack_table(table, "sample", 2, 1 << 20)]
    items = [item.copy() for item in (*items, decompress_bytes(kept, "sample", 1 << 20))]
    item = rng.choice([*items, items[3][: file.elf.headers_size], items[3][-2000:]])
    corrupt_bytes(item.view(np.uint8), rng)
    origin = to_byte_array(
        pack_blobs([compress_bytes(items[0]), pack_columns(items[1:3]), compress_bytes(items[3])])
    ).copy()
    if rng.random() < 0.1:
        corrupt_bytes(origin, rng)
    restore_prepared_file(file.rewrite_map, file.laid_out, file.stored._replace(restore_data=origin))


def build_permuted_sample(directory):
    aslp_rewrite.rewrite(build_program(directory / "plain", SOURCE), directory / "permuted", 1)
    return [open_linked_file(directory / "permuted")]


FUZZERS = [(read_corrupted_dwarf, build_samples), (restore_from_corrupted_data, build_permuted_sample)]


def run_fuzzer(read_corrupted, samples, count, seed):
    rng, results = random.Random(seed), Counter()
    for _ in range(count):
        try:
            with warnings.catch_warnings(action="error"):
                read_corrupted(rng.choice(samples), rng)
            results["accepted"] += 1
        except aslp_rewrite.AslpError:
            results["refused"] += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-3:]
            results[f"{type(error).__name__} at {[f'{Path(f.filename).name}:{f.lineno}' for f in frames]}"] += 1
    return results


@pytest.mark.parametrize(("read_corrupted", "build_inputs"), FUZZERS)
def test_random_damage_raises_only_the_projects_errors(tmp_path, read_corrupted, build_inputs):
    assert set(run_fuzzer(read_corrupted, build_inputs(tmp_path), 400, 1)) == {"accepted", "refused"}


@pytest.mark.parametrize(
    ("section", "offset", "value", "message"),
    [
        (".debug_info", 0, b"\xf0\xff\xff\x0f", ".debug_info+0x0: unit_length=268435440 is outside"),
        (".debug_info", 8, b"\0\0\1\0", "debug_abbrev_offset=0x10000 is outside .debug_abbrev"),
        (".debug_line", 16, b"\0", ".debug_line+0x0: line_range=0"),
    ],
)
def test_a_rewrite_in_place_fails_rather_than_drop_dwarf(tmp_path, section, offset, value, message):
    program = build_program(tmp_path / "program", SOURCE, "-gdwarf-5")
    aslp_rewrite.prepare(program)
    data, expected = bytearray(program.read_bytes()), get_output(program)
    offset += ElfFile(to_byte_array(bytes(data))).get_section_by_name(section).offset
    data[offset : offset + len(value)] = value
    program.write_bytes(data)
    assert_refused(run_aslp("-q", program, "-o", program), message, "--strip-debug")
    assert program.read_bytes() == data
    assert message in run_aslp(program, "-o", tmp_path / "other").stderr
    assert run_aslp(program, "-o", program, "--strip-debug").returncode == 0 and get_output(program) == expected


def assert_refused_within_memory_limit(function, message):
    tracemalloc.start()
    try:
        with pytest.raises(aslp_rewrite.AslpError, match=message):
            function()
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_oversized_zstd_frames_are_refused_before_decompression(tmp_path):
    [file], frame = build_permuted_sample(tmp_path), compress_bytes(bytes(80 << 20))
    column = pack_blobs([frame])

    def replace_item(packed, index, item):
        items = [blob.tobytes() for blob in unpack_blobs(packed, "sample", range(100))]
        return to_byte_array(pack_blobs([*items[:index], item, *items[index + 1 :]]))

    for index, item in enumerate([frame, pack_blobs([column] * 2), frame]):
        stored = file.stored._replace(restore_data=replace_item(file.stored.restore_data, index, item))
        assert_refused_within_memory_limit(
            lambda s=stored: restore_prepared_file(file.rewrite_map, file.laid_out, s), "declares 83,886,080"
        )
    for index, item in [(0, frame), (1, pack_blobs([column] * len(file.rewrite_map.units.get_columns()))), (4, column)]:
        packed = replace_item(file.stored.map, index, item)
        assert_refused_within_memory_limit(lambda p=packed: unpack_map(p, len(file.elf.data)), "declares 83,886,080")
    summary = compress_bytes(b'["", 4000000000, true, "", 0]')
    origin = to_byte_array(pack_blobs([summary, pack_columns([to_int64([0]), to_int64([80 << 20])]), frame]))
    stored = file.stored._replace(restore_data=origin)
    assert_refused_within_memory_limit(
        lambda: restore_prepared_file(file.rewrite_map, file.laid_out, stored), "size=4,000,000,000"
    )


def test_an_oversized_debug_section_is_refused_before_decompression(tmp_path):
    program = build_program(tmp_path / "program", SOURCE, "-g")
    (tmp_path / "section").write_bytes(b"ZLIB" + struct.pack(">Q", 32 << 20) + zlib.compress(bytes(32 << 20)))
    get_output("objcopy", f"--add-section=.zdebug_types={tmp_path}/section", program)
    sections = DebugSections(ElfFile(read_file(program)[0]))
    assert_refused_within_memory_limit(lambda: sections[".debug_types"], "ch_size=33,554,432")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        for fuzzer, builder in FUZZERS:
            print(run_fuzzer(fuzzer, builder(Path(directory_name)), *map(int, sys.argv[1:])))
