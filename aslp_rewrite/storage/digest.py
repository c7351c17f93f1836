"""The digest that binds a map to its file.

It leaves out what a package build may still change: the build ID, file offsets and the section table.
It detects accidental changes, not forgery: whoever can edit the file can also store a new digest.
"""

import hashlib
from collections.abc import Sequence

import xxhash

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import find_build_id_range
from aslp_rewrite.storage.section import DIGEST_SIZE, StoredParts, read_stored
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.threads import map_in_threads

_CHUNK_SIZE = 1 << 20


def hash_buffers(buffers: Sequence[ByteArray]) -> bytes:
    """Return the SHA-256 of the XXH3-128 of each MiB of `buffers`. SHA-256 alone would take a third of a refresh."""
    chunks = [buffer[start : start + _CHUNK_SIZE] for buffer in buffers for start in range(0, len(buffer), _CHUNK_SIZE)]
    hashes = map_in_threads(lambda chunk: xxhash.xxh3_128_digest(chunk.data), chunks, sum(map(len, buffers)))
    return hashlib.sha256(b"".join(hashes)).digest()


def compute_digest(elf: ElfFile, stored: StoredParts) -> bytes:
    sections = sorted((s for s in elf.sections if s.is_alloc and s.size), key=lambda s: (s.address, s.size))
    # strip resizes PT_GNU_RELRO, and blanks other headers whose section is empty.
    segments = sorted(
        (s.type, s.address, s.flags)
        for s in elf.segments
        if s.type in (c.PT_LOAD, c.PT_GNU_STACK, c.PT_INTERP, c.PT_DYNAMIC)
    )
    numbers = [elf.type, int(elf.header["entry"]), *(n for s in segments for n in s)]
    numbers += [n for s in sections for n in (s.address, s.size)]
    buffers, build_id = [stored.map, stored.layout], find_build_id_range(elf)
    for section in sections:
        start, end = section.offset, section.offset + section.file_size
        contains_build_id = start < build_id.start < end
        buffers += (
            [elf.data[start : build_id.start], elf.data[build_id.stop : end]]
            if contains_build_id
            else [elf.data[start:end]]
        )
    return hashlib.sha256(b"".join(number.to_bytes(8, "little") for number in numbers) + hash_buffers(buffers)).digest()


def write_digest(elf: ElfFile) -> bytes:
    """Compute, store and return the digest of `elf`, whose allocated sections must be final."""
    stored = read_stored(elf)
    assert stored is not None
    digest = compute_digest(elf, stored)
    elf.data[stored.digest_offset :][:DIGEST_SIZE] = memoryview(digest)
    return digest


def write_build_id(elf: ElfFile, digest: bytes) -> None:
    """Overwrite the build ID of `elf`, if it has one, with bytes derived from `digest`."""
    build_id = find_build_id_range(elf)
    elf.data[build_id] = memoryview(hashlib.shake_256(digest).digest(build_id.stop - build_id.start))
