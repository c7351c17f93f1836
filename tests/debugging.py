"""Compares the output of addr2line and llvm-dwarfdump for two layouts of one program."""

import re
from collections import Counter

from support import get_output, run_process

from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.util.files import read_file
from aslp_rewrite.verify.claimed_addresses import ClaimedAddressMap


def list_instruction_addresses(path):
    listing = get_output("objdump", "-d", "--no-show-raw-insn", "-j", ".text", path)
    return [int(address, 16) for address in re.findall(r"^ *([0-9a-f]+):\t", listing, re.MULTILINE)]


def look_up_source_lines(tool, path, addresses):
    """Return the output of `tool` for each of `addresses`, including inlined frames."""
    results = run_process(
        tool, "-a", "-f", "-i", "-e", path, input="".join(f"{address:#x}\n" for address in addresses)
    ).stdout
    return re.split(r"^0x[0-9a-f]+\n", results, flags=re.MULTILINE)[1:]


def find_changed_lines(original, rewritten, tool="addr2line"):
    old = list_instruction_addresses(original)
    new = ClaimedAddressMap(read_file(original)[0], read_file(rewritten)[0]).translate(to_int64(old)).tolist()
    before, after = look_up_source_lines(tool, original, old), look_up_source_lines(tool, rewritten, new)
    assert any(re.search(r":[1-9]", result) for result in before)
    # Without a line, or in the padding after a function, addr2line falls back on whichever symbol precedes the address.
    after = [
        re.sub(r"\A.*", "??", new) if old.startswith("??") else new for old, new in zip(before, after, strict=True)
    ]
    rows = zip(map(hex, old), before, after, strict=True)
    return [row for row in rows if row[1] != row[2] and re.search(r":[1-9]", row[1] + row[2])]


def count_dwarf_errors(path):
    """llvm-dwarfdump does not terminate on gcc's call sites inside a block, so a copy has them retagged as labels."""
    copy, abbreviations = path.with_name(path.name + ".copy"), path.with_name(path.name + ".abbrev")
    get_output("objcopy", "--decompress-debug-sections", path, copy)
    get_output("objcopy", f"--dump-section=.debug_abbrev={abbreviations}", copy, "/dev/null")
    old = abbreviations.read_bytes()
    new = re.sub(rb"(?<=[^\x00])\x48(?=[\x00\x01]\x7d)", b"\x0a", old).replace(b"\x89\x82\x01", b"\x8a\x80\x00")
    copy.write_bytes(copy.read_bytes().replace(old, new))
    report = run_process("timeout", 20, "llvm-dwarfdump-19", "--verify", copy)
    assert report.returncode in (0, 1)
    lines = re.findall(r"^(?:error|warning): .*", report.stdout + report.stderr, re.MULTILINE)
    return Counter(re.sub(r"0x[0-9a-f]+|\d+", "", line) for line in lines)
