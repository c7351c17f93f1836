"""Makes a debug file for a permuted layout from the original's.

The result is a whole program or library with symbols and DWARF. It serves as a separate debug file, and also as the
file that a core needs when its own has since been replaced.
"""

import os
import stat
from typing import NamedTuple

from aslp_rewrite.debug.sources import DebugSource
from aslp_rewrite.debug.target import DebugTarget
from aslp_rewrite.elf.file import encode_text
from aslp_rewrite.elf.notes import find_build_id_range, read_build_id
from aslp_rewrite.elf.writer import NewSection, to_byte_array
from aslp_rewrite.emit.debug_info import move_debug_info
from aslp_rewrite.errors import AslpError, StrPath, add_path_context
from aslp_rewrite.pipeline import write_layout
from aslp_rewrite.util.files import write_file
from aslp_rewrite.util.permissions import is_world_readable


class DebugFile(NamedTuple):
    """The debug file that was written, the file that its symbols and DWARF came from, and its build ID."""

    destination: str
    made_from: str
    build_id: str


def write_debug_file(target: DebugTarget, source: DebugSource, destination: StrPath, core: StrPath | None) -> DebugFile:
    file, is_current = target.file, target.build_id == read_build_id(target.file.elf)
    with add_path_context(target.path):
        if target.layout.address is file.rewrite_map.units.start:
            hint = f"use {source.path} as it is" if is_current else "get that file with `aslp-rewrite restore -o`"
            raise AslpError("that layout is the original one", hint)
        # Even without symbols, a debugger needs an earlier layout's file to unwind through it.
        if is_current and not (source.has_dwarf or source.has_symbols):
            cause = f"no debug file has its original build ID {target.layouts.original_build_id.hex() or '(none)'}"
            raise AslpError(cause, "install one, or name it with --debug-file")
        for path in (target.path, source.path, core):
            if path is not None and os.path.exists(destination) and os.path.samefile(path, destination):
                raise AslpError("the output would replace an input", "give -o another name", destination)
    with add_path_context(source.path):
        sections = (
            move_debug_info(file.rewrite_map, source.laid_out, target.layout).sections if source.has_dwarf else []
        )
        sections = [_make_link_absolute(section, source) for section in sections]
        output = write_layout(file, target.layout, file.stored.restore_data.tobytes(), sections, source.laid_out)
    with add_path_context(target.path):
        # Another release of zstd may pack the layout, and so derive the build ID, differently.
        output.data[find_build_id_range(output)] = to_byte_array(target.build_id)
        # Whoever can read the output knows a layout that may be running.
        is_public = is_current and is_world_readable(target.path)
        mode = os.stat(target.path).st_mode & (0o777 if is_public else stat.S_IRWXU) | stat.S_IRUSR
    write_file(destination, output.data, mode)
    return DebugFile(os.fspath(destination), source.path, target.build_id.hex())


def _make_link_absolute(section: NewSection, source: DebugSource) -> NewSection:
    """dwz may name its common file relative to the debug file, and the output is in another directory."""
    if section.header.name != ".gnu_debugaltlink":
        return section
    directory = encode_text(os.path.dirname(os.path.realpath(source.path)))
    return section._replace(contents=to_byte_array(os.path.join(directory, section.contents.tobytes())))
