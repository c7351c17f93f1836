"""Fixtures shared by the unit tests."""

import pytest
from support import CASES, FIXED, build_program

from aslp_rewrite.prepared_file import open_or_prepare
from aslp_rewrite.util.files import read_file


@pytest.fixture(
    scope="session", params=[FIXED, ("-m32", "-shared", "-fPIC"), ("-fPIE", "-pie")], ids=["fixed", "library", "pie"]
)
def rewrite_map(request, tmp_path_factory):
    program = build_program(
        tmp_path_factory.mktemp("map") / "program", CASES / "over_aligned.c", "-msse2", *request.param
    )
    return open_or_prepare(read_file(program)[0]).rewrite_map
