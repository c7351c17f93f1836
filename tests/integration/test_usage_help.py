"""Suggestions for an unknown subcommand, and the examples in the man page."""

import shlex

import pytest
from aslp_rewrite.cli.main import COMMANDS, build_parser, parse_arguments
from support import ROOT, run_aslp


@pytest.mark.parametrize(
    ("command_line", "hint"),
    [
        ("refersh", "did you mean `aslp-rewrite refresh`?"),
        ("Verify --help", "did you mean `aslp-rewrite verify`?"),
        ("prepar input -o output", "did you mean `aslp-rewrite prepare`?"),
        ("rewrite input -o output", "to rewrite a file, use `aslp-rewrite INPUT -o OUTPUT`"),
        ("xyzzy", "see `aslp-rewrite --help`"),
    ],
)
def test_suggests_a_command(tmp_path, command_line, hint):
    words = command_line.split()
    result = run_aslp(*words, cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr == f"aslp-rewrite: '{words[0]}' is neither a command nor a file; {hint}\n"


def test_an_input_may_resemble_a_command(tmp_path):
    assert "refersh: No such file" in run_aslp("refersh", "-o", "output", cwd=tmp_path).stderr
    (tmp_path / "refersh").touch()
    assert "required: -o" in run_aslp("refersh", cwd=tmp_path).stderr


def test_the_examples_in_the_man_page_parse(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "packaging")
    from manual import render_man_page

    section = render_man_page("2000-01-01").partition(".SH EXAMPLES")[2].replace("\\-", "-").replace("\\&", "")
    examples = [
        shlex.split(line.partition("<")[0])[1:] for line in section.splitlines() if line.startswith("aslp-rewrite ")
    ]
    assert examples
    for words in examples:
        command, rest = (words[0], words[1:]) if words[0] in COMMANDS else ("rewrite", words)
        assert parse_arguments(build_parser(command), rest).run
