"""Runs the administrator's test on a copy of a new layout."""

import grp
import os
import pwd

from aslp_rewrite.deploy.refresh.configuration import FILE_VARIABLE, SmokeTest
from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.files import create_private_file, write_all
from aslp_rewrite.util.permissions import is_world_readable, remove_access_acl
from aslp_rewrite.util.processes import Credentials, run_in_new_session

_UNPRIVILEGED_USER = "nobody"
# Neither Debian's policy nor systemd's dynamic users allocate these.
_UNASSIGNED_GROUP_IDS = range(65520, 65533)
_SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MAX_QUOTED_LENGTH = 200
_HINT = "run the test on the installed file, as its test-user, to see whether the test or the new layout is at fault"


def run_smoke_test(test: SmokeTest, data: ByteArray, copy_path: str, installed_path: str) -> None:
    """Run `test` on a read-only, unprivileged copy of `data` at `copy_path`. Raises AslpError if it fails."""
    credentials, home_directory, mode = _choose_credentials(test, installed_path)
    _write_copy(copy_path, data, credentials.group_id, mode)
    status, output, _ = run_in_new_session(
        ["/bin/sh", "-c", test.command],
        timeout=test.timeout,
        directory="/",
        environment={"PATH": _SEARCH_PATH, "HOME": home_directory, FILE_VARIABLE: copy_path},
        merge_stderr=True,
        credentials=credentials,
        tail_size=_MAX_QUOTED_LENGTH,
    )
    last_line = os.fsdecode(output).strip().rpartition("\n")[2]
    os.unlink(copy_path)
    if status is None:
        raise AslpError(f"its test did not end within {test.timeout} s", "fix the test, or raise test-timeout")
    if status:
        result = f"status {status}" if status > 0 else f"signal {-status}"
        raise AslpError(f"its test failed with {result}" + (f" ({last_line})" if last_line else ""), _HINT)


def _choose_credentials(test: SmokeTest, installed_path: str) -> tuple[Credentials, str, int]:
    """Return the test's credentials, its HOME and the copy's mode. Only root can run a test as another user."""
    if os.geteuid():
        return Credentials(), os.path.expanduser("~"), 0o500
    name = test.user or _UNPRIVILEGED_USER
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise AslpError(f"there is no user {name} to run its test", "set test-user in refresh.conf") from None
    if not user.pw_uid or is_world_readable(installed_path):
        return Credentials(user.pw_uid, user.pw_gid, []), user.pw_dir, 0o550 if user.pw_uid else 0o500
    # The user's other processes lack this group. So they can neither read the copy, nor pass the ptrace access check
    # that guards the test's memory and /proc entries, which compares primary groups.
    return Credentials(user.pw_uid, _find_unassigned_group(), [user.pw_gid]), user.pw_dir, 0o550


def _find_unassigned_group() -> int:
    for group_id in _UNASSIGNED_GROUP_IDS:
        try:
            grp.getgrgid(group_id)
        except KeyError:
            return group_id
    cause = f"its test needs an unassigned group ID from {_UNASSIGNED_GROUP_IDS[0]} to {_UNASSIGNED_GROUP_IDS[-1]}"
    raise AslpError(cause, "free one, or set test-user = root")


def _write_copy(path: str, data: ByteArray, group_id: int | None, mode: int) -> None:
    with create_private_file(path) as descriptor:
        write_all(descriptor, data)
        remove_access_acl(descriptor)
        os.fchown(descriptor, -1, -1 if group_id is None else group_id)
        os.fchmod(descriptor, mode)
