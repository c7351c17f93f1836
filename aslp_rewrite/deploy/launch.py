"""Gives one launch of a program its own layout, in memory."""

import errno
import fcntl
import os
import shutil
import stat
from typing import NoReturn

from aslp_rewrite.deploy.inherited_state import read_inherited_state
from aslp_rewrite.deploy.process_name import link_descriptor
from aslp_rewrite.deploy.self_lookup import REFRESH_HINT, require_no_self_lookup
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import is_library
from aslp_rewrite.errors import AslpError, UnsupportedError, add_path_context
from aslp_rewrite.options import Options
from aslp_rewrite.pipeline import DebugPolicy, permute_file
from aslp_rewrite.prepared_file import open_or_prepare
from aslp_rewrite.util import libc
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.files import read_file, write_all
from aslp_rewrite.util.opt_out import has_opt_out, write_opt_out
from aslp_rewrite.util.permissions import list_attributes

_MFD_ALLOW_SEALING, _MFD_EXEC = 0x2, 0x10
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW, _F_SEAL_WRITE = 1033, 2, 4, 8
_MAX_MEMFD_NAME_LENGTH = 249
# `locate --pid` finds the original's debug info in .aslp.
_DEBUG_POLICY = DebugPolicy(rewrite=False, keep_original=True, allow_loss=True)


def launch_program(words: list[str], options: Options) -> NoReturn:
    """Execute a permuted copy of the program `words[0]`, with `words` as its argv."""
    with add_path_context(words[0]):
        state = read_inherited_state()
        path = _find_program(words[0], state.environment)
        data, status = read_file(path)
        _require_no_privileges(path, status)
        file = open_or_prepare(data)
        if is_library(file.elf) and file.elf.get_segment(c.PT_INTERP) is None:
            raise UnsupportedError("a library, not a program", "name a program")
        require_no_self_lookup(file, path, state.environment)
        name = os.path.basename(path)
        descriptor = _create_sealed_file(name, permute_file(file, options, None, _DEBUG_POLICY).elf.data)
        if has_opt_out(path):
            write_opt_out(descriptor)
        link = link_descriptor(descriptor, name)
        state.restore_signals()
        os.execve(link, words, state.environment)


def _find_program(name: str, environment: dict[bytes, bytes]) -> str:
    search_path = os.fsdecode(environment[b"PATH"]) if b"PATH" in environment else None
    path = name if "/" in name else shutil.which(name, path=search_path)
    if path is None:
        raise AslpError("no such program on PATH", "give its path, such as ./program")
    # A copy in memory must not bypass the execute bits, or a noexec mount.
    if os.path.isfile(path) and not os.access(path, os.X_OK):
        raise AslpError("it may not be executed", "check its mode, and that its mount is not noexec")
    return path


def _require_no_privileges(path: str, status: os.stat_result) -> None:
    if status.st_mode & (stat.S_ISUID | stat.S_ISGID):
        raise UnsupportedError("it is set-id (setuid or setgid), which a copy in memory cannot be", REFRESH_HINT)
    if "security.capability" in list_attributes(path):
        raise UnsupportedError("it has file capabilities, which a copy in memory cannot have", REFRESH_HINT)


def _create_sealed_file(name: str, data: ByteArray) -> int:
    label = os.fsencode(name)[:_MAX_MEMFD_NAME_LENGTH]
    try:
        descriptor = libc.create_memfd(label, _MFD_ALLOW_SEALING | _MFD_EXEC)
    except PermissionError as error:
        raise AslpError("this system forbids programs in memory (vm.memfd_noexec)", REFRESH_HINT) from error
    except OSError as error:
        # Before Linux 6.3 the flag is unknown, and every such file is executable.
        if error.errno != errno.EINVAL:
            raise
        descriptor = libc.create_memfd(label, _MFD_ALLOW_SEALING)
    write_all(descriptor, data)
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_WRITE | _F_SEAL_GROW | _F_SEAL_SHRINK)
    return descriptor
