"""Refuses a program that looks up its own file, which a copy in memory does not have.

The evidence is a string in the program or in one of its libraries. Which function receives it does not matter: it may
be readlink, open, execve, or a wrapper such as std::filesystem::read_symlink.
"""

import os
import re
import signal
from collections.abc import Iterator

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import read_dynamic_strings
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import UnsupportedError, add_path_context
from aslp_rewrite.model.rewrite_map import FixupBase, FixupKind
from aslp_rewrite.prepared_file import PreparedFile
from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.util.files import read_file
from aslp_rewrite.util.processes import run_process

REFRESH_HINT = "use `aslp-rewrite refresh` on it, and start it directly"

_DT_DEPAUDIT, _DT_AUDIT, _DT_AUXILIARY, _DT_FILTER = 0x6FFFFEFB, 0x6FFFFEFC, 0x7FFFFFFD, 0x7FFFFFFF
_PATH_TAGS = (c.DT_NEEDED, c.DT_RPATH, c.DT_RUNPATH, _DT_DEPAUDIT, _DT_AUDIT, _DT_AUXILIARY, _DT_FILTER)
_PATH_VARIABLES = (b"LD_LIBRARY_PATH", b"LD_PRELOAD", b"LD_AUDIT")
_ORIGIN = re.compile(rb"\$\{?ORIGIN")
_ORIGIN_PATH = re.compile(rb"\$\{?ORIGIN\}?/")
_DLOPEN = re.compile(rb"dlm?open")

_SELF_LINK = b"/proc/self/exe\0"
# Each pattern starts with a literal, which makes its search ten times as fast.
_SELF_LINK_SUFFIX = re.compile(rb"self/exe")
# Compilers store a short string as 8-byte immediates. The last either overlaps the first, or is split further.
_SELF_LINK_IMMEDIATES = re.compile(rb"/proc/se(?!lf)(?s:.{0,64}?)lf/e(?!nv)")
# A program can also assemble the path from a process ID, or from its components.
_PROC_DIRECTORY = re.compile(rb"/proc(?:/|/self/?|/%[a-z]{1,3}/(?:%s|exe)?)?\0")
_EXE_COMPONENT = re.compile(rb"exe\0(?<=[\0/]exe\0)")
# Static glibc has one reference of its own to _SELF_LINK, for $ORIGIN, in the source file that this assertion names.
_GLIBC_ORIGIN_MARKER = re.compile(rb"dl-origin\.c\0")
_LISTED_LIBRARY = re.compile(rb"^\t(?:.* => )?(.*/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)


def require_no_self_lookup(file: PreparedFile, path: str, environment: dict[bytes, bytes]) -> None:
    _require_no_origin(file.elf, environment)
    if _uses_self_link(file):
        raise UnsupportedError("it names /proc/self/exe, which would be a deleted copy in memory", REFRESH_HINT)
    for library in _list_libraries(file.elf, path, environment):
        with add_path_context(library):
            elf = ElfFile(read_file(library)[0])
        if _contains_pattern(elf, _SELF_LINK_SUFFIX) or _contains_pattern(elf, _SELF_LINK_IMMEDIATES):
            cause = f"its library {library} names /proc/self/exe, which would be a deleted copy in memory"
            raise UnsupportedError(cause, REFRESH_HINT)


def _require_no_origin(elf: ElfFile, environment: dict[bytes, bytes]) -> None:
    search_paths = [*map(os.fsencode, read_dynamic_strings(elf, _PATH_TAGS))]
    search_paths += [environment.get(name, b"") for name in _PATH_VARIABLES]
    opens_origin = _contains_pattern(elf, _ORIGIN_PATH) and _contains_pattern(elf, _DLOPEN)
    if opens_origin or any(map(_ORIGIN.search, search_paths)):
        raise UnsupportedError(
            "it finds libraries through $ORIGIN, but a copy in memory has no directory", REFRESH_HINT
        )


def _find_addresses(elf: ElfFile, pattern: re.Pattern[bytes]) -> Iterator[int]:
    for load in elf.loads:
        for match in pattern.finditer(elf.data[load.offset : load.offset + load.filesz].data):
            yield load.address + match.start()


def _contains_pattern(elf: ElfFile, pattern: re.Pattern[bytes]) -> bool:
    return next(_find_addresses(elf, pattern), None) is not None


def _uses_self_link(file: PreparedFile) -> bool:
    elf = file.elf
    has_components = _contains_pattern(elf, _PROC_DIRECTORY) and _contains_pattern(elf, _EXE_COMPONENT)
    if has_components or _contains_pattern(elf, _SELF_LINK_IMMEDIATES):
        return True
    matches = list(_find_addresses(elf, _SELF_LINK_SUFFIX))
    if len(matches) != 1 or not _contains_pattern(elf, _GLIBC_ORIGIN_MARKER):
        return bool(matches)
    # The linker merges equal strings, so only the references show whether the program has the string too.
    return _count_references(file, matches[0] - _SELF_LINK.index(b"self")) != 1


def _count_references(file: PreparedFile, address: int) -> int:
    """Count the fields that point to `address`, in the layout that `file` has."""
    rewrite_map, count = file.rewrite_map, 0
    shifts = rewrite_map.compute_shifts(rewrite_map.linked, file.layout)
    got = file.elf.get_section_by_name(".got.plt") or file.elf.get_section_by_name(".got")
    for chunk in rewrite_map.fixups:
        kind, base, linked_addresses, _ = chunk()
        fields = to_int64(
            linked_addresses + shifts[np.searchsorted(rewrite_map.units.start, linked_addresses, "right") - 1]
        )
        values = file.elf.read(fields, "<i8" if kind == FixupKind.WORD64 else "<i4")
        if base == FixupBase.PC:
            values += fields + 4
        elif base == FixupBase.GOT and got:
            values += got.address
        count += int(np.count_nonzero((values - address) & 0xFFFFFFFF == 0))
    return count


def _list_libraries(elf: ElfFile, path: str, environment: dict[bytes, bytes]) -> list[str]:
    """Return the libraries that the loader of `elf` lists. It reports a missing one itself after the exec."""
    segment = elf.get_segment(c.PT_INTERP)
    if segment is None:
        return []
    loader = elf.data[segment.offset :][: segment.filesz].tobytes().partition(b"\0")[0]
    was_pending = signal.SIGCHLD in signal.sigpending()
    with add_path_context(os.fsdecode(loader)):
        command = [loader, b"--list", os.fsencode(os.path.abspath(path))]
        listing = run_process(command, environment=environment).stdout
    if not was_pending:
        # If the caller blocks SIGCHLD, the program would inherit this child's signal.
        signal.sigtimedwait([signal.SIGCHLD], 0)
    # The loader reads /proc/self/exe only to expand $ORIGIN.
    libraries = [library for library in _LISTED_LIBRARY.findall(listing) if not os.path.samefile(library, loader)]
    return [os.fsdecode(library) for library in libraries]
