"""The history of earlier layouts in the state directory."""

import os
import subprocess

from installation import prepared, site

from aslp_rewrite.deploy import history
from aslp_rewrite.deploy.refresh import jobs
from aslp_rewrite.deploy.refresh.locks import PackageLock
from aslp_rewrite.deploy.refresh.selection import Target
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import read_build_id
from aslp_rewrite.prepared_file import open_stored
from aslp_rewrite.util.files import read_file

__all__ = ["prepared", "site"]  # fixtures


def read_layout(path):
    file = open_stored(ElfFile(read_file(path)[0].copy()))
    return read_build_id(file.elf), file.stored.map.tobytes(), file.stored.layout.tobytes()


def load_layout(layout_id, packed_map):
    return history.LayoutHistory(packed_map).load_layout(layout_id)


def test_earlier_layouts_are_loaded_for_the_same_map_only(site):
    program, twin = site.install(), site.bin / "twin"
    os.link(program, twin)
    layouts = []
    for _ in range(2):
        layouts.append(read_layout(program))
        site.refresh(site.bin)
    for layout_id, packed_map, layout in layouts:
        assert load_layout(layout_id, packed_map) == layout
        assert load_layout(layout_id, packed_map + b"x") is None
    assert load_layout(bytes(20), packed_map) is None
    assert (site.top / "state/history-1").stat().st_mode & 0o077 == 0
    for entry in site.top.glob("state/history-1/*/*-*"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert load_layout(layout_id, packed_map) is None


def test_history_is_bounded_but_keeps_layouts_of_running_processes(site):
    program = site.install()
    site.refresh(program)
    running, layouts, lock = read_layout(program), [], PackageLock(0)
    with subprocess.Popen([program, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for _ in range(history.RECENT_LAYOUT_COUNT + 4):
            jobs.apply_job(
                lambda file: jobs.refresh_file(jobs.RefreshOptions(), [], lock, file), Target([str(program)])
            )
            layouts.append(read_layout(program))
    assert load_layout(*running[:2]) == running[2]
    assert load_layout(*layouts[-2][:2]) == layouts[-2][2]
    assert len(list(site.top.glob("state/history-1/*/*-*"))) < len(layouts)


def test_a_removed_file_is_pruned(site):
    program = site.install()
    site.refresh(program)
    assert list(site.top.glob("state/history-1/*"))
    program.unlink()
    site.refresh("--manifests", site.manifests)
    assert not list(site.top.glob("state/history-1/*"))


def test_a_history_that_cannot_be_written_is_only_a_warning(site):
    program = site.install()
    (site.top / "state").touch()
    result = site.refresh(program)
    assert result.returncode == 0 and "not recorded" in result.stderr and site.is_refreshed(program)


def test_many_lookups_list_each_directory_once(site, monkeypatch):
    programs = [site.install(str(index)) for index in range(3)]
    site.refresh(site.bin)
    listed, list_directory = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or list_directory(path))
    layouts = history.LayoutHistory(read_layout(programs[0])[1])
    assert not any(layouts.load_layout(bytes([index] * 20)) for index in range(50))
    assert len(listed) == len(programs)
