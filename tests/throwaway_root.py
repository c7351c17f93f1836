"""A root file system for installing packages: overlays of the host's, whose writes go to a temporary directory."""

import os
import shutil
import sys

from support import ROOT, get_output, run_process

GREETER = ROOT / "packaging/examples/greeter"
GREETING = "hello, code\nhello, data\nhello, world: 42\n"

# The mounts are created for each command, in its own mount namespace.
_ENTER = """
cd "$1"
for layer in usr etc var; do
    mount -t overlay -o "lowerdir=/$layer,upperdir=upper/$layer,workdir=work/$layer" none "root/$layer"
done
for device in null zero urandom; do mount --bind "/dev/$device" "root/dev/$device"; done
mount -t proc proc root/proc
mount --bind "$2" root/mnt
exec env -i PATH=/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 chroot root sh -ec "cd /mnt; $3"
"""


class Root:
    """`shared` appears as /mnt, where commands start."""

    def __init__(self, directory, shared):
        self.directory, self.shared = directory, shared
        for layer in ("usr", "etc", "var"):
            for role in ("upper", "work", "root"):
                (directory / role / layer).mkdir(parents=True)
        for name in ("dev", "proc", "mnt", "root", "run", "tmp"):
            (directory / "root" / name).mkdir()
        (directory / "root/tmp").chmod(0o1777)
        for name in ("bin", "sbin", "lib", "lib64"):
            (directory / "root" / name).symlink_to(f"usr/{name}")
        for device in ("null", "zero", "urandom"):
            (directory / "root/dev" / device).touch()
        (directory / "root/dev/fd").symlink_to("/proc/self/fd")
        # Indexing every man page would take longer than all the tests.
        self.get_output("rm -f /var/lib/man-db/auto-update")
        # Hide the configuration, state and manifests of any installation on the host.
        self.get_output("rm -rf /etc/aslp-rewrite /var/lib/aslp-rewrite /usr/share/aslp-rewrite/manifests")

    def _make_command(self, script):
        return "unshare", "--mount", "--pid", "--fork", "sh", "-ec", _ENTER, "sh", self.directory, self.shared, script

    def run(self, script):
        return run_process(*self._make_command(script))

    def get_output(self, script):
        return get_output(*self._make_command(script))

    def hash_file(self, path):
        return self.get_output(f"sha256sum <{path}")

    def list_remaining_files(self, *fragments):
        """Return the files in the upper layers whose path contains one of `fragments`."""
        upper = self.directory / "upper"
        paths = (str(path.relative_to(upper)) for path in upper.rglob("*") if not path.is_char_device())
        return [path for path in paths if any(fragment in path for fragment in fragments)]


def build_tool(kind, output):
    # dpkg-buildpackage looks build dependencies up in the real database.
    environment = {name: value for name, value in os.environ.items() if name != "DPKG_ADMINDIR"}
    get_output(sys.executable, ROOT / "packaging/build-packages", kind, output, env=environment)


def copy_greeter(directory):
    return shutil.copytree(GREETER, directory / "greeter")
