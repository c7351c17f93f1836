"""Writes the "newc" cpio archive that Linux unpacks as its first file system."""

import stat
from pathlib import PurePosixPath


def pack_initramfs(files: dict[str, bytes]) -> bytes:
    """Every file is executable. The kernel makes no directory that the archive does not list."""
    paths = {PurePosixPath(name).relative_to("/"): content for name, content in files.items()}
    directories = sorted({parent for path in paths for parent in path.parents[:-1]})
    entries = [_pack_entry(str(directory), stat.S_IFDIR | 0o755, b"") for directory in directories]
    entries += [_pack_entry(str(path), stat.S_IFREG | 0o755, content) for path, content in paths.items()]
    return b"".join([*entries, _pack_entry("TRAILER!!!", 0, b"")])


def _pack_entry(path: str, mode: int, content: bytes) -> bytes:
    name = path.encode() + b"\0"
    # Inode, mode, owner, group, links, time, size, two device numbers of two parts, name size, checksum.
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields)
    return _add_padding(header + name) + _add_padding(content)


def _add_padding(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
