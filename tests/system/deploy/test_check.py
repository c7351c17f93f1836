"""`refresh --check` fails for any changed byte."""

import random

import pytest
from installation import prepared, site
from support import assert_refused, get_output

from aslp_rewrite import pipeline
from aslp_rewrite.api import rewrite
from aslp_rewrite.deploy.refresh import jobs
from aslp_rewrite.deploy.refresh.package_database import read_package_checksums
from aslp_rewrite.deploy.refresh.selection import Source, Target
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.util.files import read_file

__all__ = ["prepared", "site"]  # fixtures


@pytest.fixture(params=["with checksum", "without checksum"])
def program(request, site, monkeypatch):
    """Release 0.1.0 wrote no checksum note."""
    program = site.install()
    site.add_to_package(program)
    with monkeypatch.context() as patch:
        if request.param == "without checksum":
            patch.setattr(pipeline, "EMPTY_CHECKSUM_NOTE", b"")
            patch.setattr(pipeline, "write_checksum", lambda elf: None)
        rewrite(program, program, 1)
    assert site.get_statuses("--check", program) == {"program": "intact"}
    return program


def test_a_flipped_bit_fails(program):
    checksums, target = read_package_checksums([str(program)]), Target([str(program)], Source.NAMED)
    intact, rng = program.read_bytes(), random.Random(1)
    elf = ElfFile(read_file(program)[0].copy())
    offsets = [*range(0, elf.headers_size, 3), *range(int(elf.header["shoff"]), len(intact), 11)]
    offsets += rng.sample(range(elf.get_section_by_name(".aslp").offset), 150)
    for offset in offsets:
        damaged = bytearray(intact)
        damaged[offset] ^= 1 << rng.randrange(8)
        program.write_bytes(damaged)
        outcome = jobs.apply_job(lambda installed: jobs.check_file(checksums, installed), target)
        assert outcome.status == "failed" and "internal error" not in outcome.reason, offset


def test_a_refresh_does_not_pass_damage_on(site, program):
    damaged = bytearray(program.read_bytes())
    damaged[8] ^= 1  # EI_ABIVERSION, which a rewrite copies
    program.write_bytes(damaged)
    assert_refused(site.refresh("--check", program), "changed after it was permuted")
    get_output(*site.make_command(program))
    assert program.read_bytes()[8] == 0 and site.get_statuses("--check", program) == {"program": "intact"}
