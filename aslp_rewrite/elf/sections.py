"""Classifies the well-known non-allocated sections."""

from aslp_rewrite.elf.file import ElfFile, Section

PROBE_NOTES = ".note.stapsdt"

_DEBUG_PREFIXES = (".debug_", ".zdebug_", ".gdb_index", ".gnu_debugaltlink", ".stab")
# .gnu_debugdata holds a second symbol table, and gdb follows .gnu_debuglink whatever the build ID.
_OTHER_PREFIXES = (".gnu_debuglink", ".gnu_debugdata", ".gnu.build.attributes")


def is_debug_info(section: Section) -> bool:
    return not section.is_alloc and section.name.startswith(_DEBUG_PREFIXES)


def is_layout_dependent(section: Section) -> bool:
    """Return whether `section` is valid for one layout only, whether or not it has relocations."""
    return is_debug_info(section) or (not section.is_alloc and section.name.startswith(_OTHER_PREFIXES))


def has_debug_info(elf: ElfFile) -> bool:
    """Return whether `elf` has debug sections. .gnu_debugaltlink, which strip keeps, only names another file."""
    return any(is_debug_info(section) and section.name != ".gnu_debugaltlink" for section in elf.sections)
