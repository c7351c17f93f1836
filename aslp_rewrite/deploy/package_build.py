"""The step in a package build: prepares a staged install, writes its manifests, and checks them after stripping."""

import contextlib
import fnmatch
import os
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from aslp_rewrite.deploy.dynamic_symbols import repair_section_indices, require_valid_section_indices
from aslp_rewrite.deploy.hard_links import group_hard_links, prepare_hard_links, replace_hard_links
from aslp_rewrite.deploy.manifest import MANIFEST_DIRECTORY, SUFFIX, format_manifest, read_manifest
from aslp_rewrite.deploy.relayout import is_debug_file, make_next_layout
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.validate import validate_file_type
from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.emit.prepare import remove_relocations
from aslp_rewrite.errors import AslpError, DamagedError, UnsupportedError, add_path_context
from aslp_rewrite.options import Options
from aslp_rewrite.prepared_file import open_stored
from aslp_rewrite.util.files import TEMPORARY_FILE_NAME, read_file, write_file


class Package(NamedTuple):
    name: str
    pattern: str = ""  # of installed paths; if empty, the package gets the files that no other package matches


def prepare_tree(root: str, packages: list[Package], excludes: list[str]) -> Iterator[AslpError]:
    """Prepare the files below `root` and write the manifests. Yield the error for each file that gets no map."""
    _remove_temporary_files(root)
    entries: dict[str, list[str]] = {package.name: [] for package in packages}
    for names in group_hard_links(_list_linked_files(root)):
        paths = ["/" + os.path.relpath(name, root) for name in names]
        package_names = [_find_package(path, packages) for path in paths]
        if all(package_names) and not any(_matches_pattern(path, pattern) for path in paths for pattern in excludes):
            try:
                # Other links are in the build tree, which must keep the linker's output.
                prepare_hard_links(names, may_separate=True)
            except (UnsupportedError, DamagedError) as refusal:
                yield refusal
            else:
                for package_name, path in zip(package_names, paths, strict=True):
                    entries[package_name].append(path)
                continue
        _make_safe_to_strip(names)
    for name, paths in entries.items():
        _write_manifest(_get_manifest_path(root, name), paths)


def check_tree(root: str, packages: list[Package]) -> Iterator[AslpError]:
    """Yield each error below `root` that would fail the first refresh, or corrupt a later link."""
    checks = [(_check_section_indices, path) for path in _list_linked_files(root)]
    for name in dict.fromkeys(package.name for package in packages):
        entries = read_manifest(_get_manifest_path(root, name))
        paths = [os.path.join(root, entry.lstrip("/")) for entry in entries]
        checks += [(_check_refresh, names[0]) for names in group_hard_links(paths)]
    for check, path in checks:
        try:
            with add_path_context(path):
                check(ElfFile(read_file(path)[0]))
        except AslpError as error:
            yield error


def _check_section_indices(elf: ElfFile) -> None:
    # A malformed file is test data, which no linker accepts.
    with contextlib.suppress(DamagedError):
        require_valid_section_indices(elf)


def _check_refresh(elf: ElfFile) -> None:
    file = open_stored(elf)
    if file is None:
        raise AslpError("a later step removed its map", "strip it with strip or eu-strip, or exclude it")
    make_next_layout(file, Options())


def _list_files(root: str) -> list[str]:
    def raise_error(error: OSError) -> NoReturn:
        raise error

    with add_path_context(root):
        tree = os.walk(root, onerror=raise_error)
        paths = sorted(os.path.join(directory, name) for directory, _, names in tree for name in names)
    return [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]


def _remove_temporary_files(root: str) -> None:
    """Remove the temporary files of a killed run from below `root`, so that no package contains them."""
    for path in _list_files(root):
        if TEMPORARY_FILE_NAME.fullmatch(os.path.basename(path)):
            with add_path_context(path):
                os.unlink(path)


def _list_linked_files(root: str) -> list[str]:
    return list(filter(_is_linked, _list_files(root)))


def _is_linked(path: str) -> bool:
    """Whether it is an x86 program or library, as opposed to firmware, an object file or test data."""
    with contextlib.suppress(UnsupportedError, DamagedError), add_path_context(path):
        elf = ElfFile(read_file(path)[0])
        return elf.type in (c.ET_EXEC, c.ET_DYN) and not is_debug_file(elf)
    return False


def _matches_pattern(path: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, pattern.rstrip("/") + "/*")


def _find_package(path: str, packages: list[Package]) -> str:
    matches = [name for name, pattern in packages if pattern and _matches_pattern(path, pattern)]
    return next(iter(matches + [name for name, pattern in packages if not pattern]), "")


def _make_safe_to_strip(names: list[str]) -> None:
    """Repair .dynsym if the file was stripped already, and drop the relocations that would make strip damage it."""
    with add_path_context(names[0]):
        data, status = read_file(names[0])
        elf = ElfFile(data)
        # A malformed file, or one with an appended payload, keeps its relocations. `check_tree` checks the result.
        with contextlib.suppress(UnsupportedError, DamagedError):
            elf = repair_section_indices(elf)
            if any(section.holds_relocations and not section.is_alloc for section in elf.sections):
                validate_file_type(elf)
                elf = remove_relocations(elf)
    if elf.data is not data:
        replace_hard_links(names, elf.data, status)


def _get_manifest_path(root: str, package: str) -> str:
    return os.path.join(root, MANIFEST_DIRECTORY.lstrip("/"), package + SUFFIX)


def _write_manifest(path: str, entries: list[str]) -> None:
    # The modes go into the package, whatever the builder's umask.
    umask = os.umask(0o022)
    try:
        with add_path_context(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        write_file(path, to_byte_array(format_manifest(entries)), 0o644)
    finally:
        os.umask(umask)
