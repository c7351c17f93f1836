"""Prepares a file in place under several names, which stay hard links of each other."""

import os

from aslp_rewrite.errors import AslpError, add_path_context
from aslp_rewrite.options import Progress, ignore_progress
from aslp_rewrite.prepared_file import open_or_prepare
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.files import make_temporary_path, read_file, write_file


def group_hard_links(paths: list[str]) -> list[list[str]]:
    groups: dict[object, list[str]] = {}
    for path in paths:
        try:
            status = os.stat(path)
            groups.setdefault((status.st_dev, status.st_ino), []).append(path)
        except OSError:
            groups[path] = [path]
    return list(groups.values())


def prepare_hard_links(names: list[str], progress: Progress = ignore_progress, *, may_separate: bool = False) -> None:
    """Prepare the file with the hard links `names`. With `may_separate`, its other links keep the old file."""
    with add_path_context(names[0]):
        data, status = read_file(names[0])
        prepared = open_or_prepare(data, progress).elf.data
        if prepared is data:
            return
        if not may_separate and (missing_count := status.st_nlink - len(set(map(os.path.realpath, names)))) > 0:
            cause = f"it has {missing_count} more hard link(s), which replacing it in place would separate"
            raise AslpError(cause, "name them too, or write to another file with -o")
    replace_hard_links(names, prepared, status)


def replace_hard_links(names: list[str], data: ByteArray, status: os.stat_result) -> None:
    write_file(names[0], data, status)
    first = os.path.realpath(names[0])
    for name in map(os.path.realpath, names[1:]):
        with add_path_context(name):
            if not os.path.samefile(first, name):
                os.link(first, link := make_temporary_path(os.path.dirname(name)))
                os.replace(link, name)
