"""A file keeps its .aslp version, whichever version is current."""

from types import SimpleNamespace

import pytest
from support import CASES, build_program

import aslp_rewrite
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.storage import codec, version1
from aslp_rewrite.storage.section import read_stored
from aslp_rewrite.util.files import read_file

MARKER = b"version2"


def add_marker(pack):
    return lambda *arguments: MARKER + pack(*arguments)


def remove_marker(unpack):
    def unpack_marked(data, *arguments):
        assert data[: len(MARKER)].tobytes() in (MARKER, b"")
        return unpack(data[len(MARKER) :], *arguments)

    return unpack_marked


def install_version_2(monkeypatch):
    """Its parts are those of version 1 after a marker, so neither codec can read the other's."""
    functions = {
        name: (add_marker if name.startswith("pack_") else remove_marker)(getattr(version1, name))
        for name in vars(codec.Codec)
        if name.startswith(("pack_", "unpack_"))
    }
    monkeypatch.setitem(codec.CODECS, 2, SimpleNamespace(**functions))
    monkeypatch.setattr(codec, "CURRENT_VERSION", 2)


def read_parts(path):
    return read_stored(ElfFile(read_file(path)[0].copy()))


@pytest.fixture
def program(tmp_path):
    return build_program(tmp_path / "program", CASES / "short_tail_jump.c")


@pytest.mark.parametrize("version", [1, 2])
def test_rewrites_keep_the_version_and_the_map_bytes(program, monkeypatch, version):
    if version == 2:
        install_version_2(monkeypatch)
    aslp_rewrite.prepare(program)
    prepared_bytes, prepared_map = program.read_bytes(), read_parts(program).map.tobytes()
    install_version_2(monkeypatch)
    for seed in (1, 2):
        aslp_rewrite.rewrite(program, program, seed)
        stored = read_parts(program)
        assert (stored.version, stored.map.tobytes()) == (version, prepared_map)
        parts = (stored.map, stored.layout, stored.restore_data)
        assert [part.tobytes().startswith(MARKER) for part in parts] == [version == 2] * 3
    aslp_rewrite.restore(program)
    assert program.read_bytes() == prepared_bytes


def test_an_unknown_version_is_refused(program, monkeypatch):
    install_version_2(monkeypatch)
    aslp_rewrite.prepare(program)
    monkeypatch.undo()
    with pytest.raises(aslp_rewrite.UnsupportedError, match="unknown format version 2; upgrade"):
        aslp_rewrite.rewrite(program, program)


def test_parts_of_different_versions_are_refused(program, monkeypatch):
    aslp_rewrite.prepare(program)
    install_version_2(monkeypatch)
    layout_prefix = b"ASLP\0\0\0\0\2\0\0\0"
    program.write_bytes(program.read_bytes().replace(layout_prefix + b"\1", layout_prefix + b"\2"))
    with pytest.raises(aslp_rewrite.DamagedError, match=r"different versions \[1, 2\]"):
        aslp_rewrite.rewrite(program, program)
