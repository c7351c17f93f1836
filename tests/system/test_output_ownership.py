"""Ownership of an output, which only root can set up."""

import os
import shutil

from support import CASES, build_program, get_output, run_aslp


def test_an_output_keeps_its_destinations_group_and_acl(tmp_path):
    program = build_program(tmp_path / "program", CASES / "one_past_end.c")
    output = shutil.copy(program, tmp_path / "out")
    os.chown(output, 0, 2)
    get_output("setfacl", "-m", "u:3:-,o::-", output)
    get_output("setfacl", "-d", "-m", "u:4:rx", tmp_path)
    before = get_output("getfacl", "-n", output)
    assert run_aslp(program, "-o", output, umask=0o022).returncode == 0
    assert get_output("getfacl", "-n", output) == before
