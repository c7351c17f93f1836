"""Parsing of refresh.conf and of manifests."""

import re

import pytest
from installation import prepared, site
from support import ROOT, assert_refused

from aslp_rewrite.deploy.manifest import format_manifest, read_manifest
from aslp_rewrite.deploy.refresh.configuration import read_configuration
from aslp_rewrite.errors import AslpError

__all__ = ["prepared", "site"]  # fixtures

CONFIGURATION = """version = 1
path = /opt/é
exclude = /opt/a "/opt/b c"  # why
[/opt/server]
test = "$ASLP_FILE" -v
test-user = daemon
test-timeout = 5
"""
TEXT_VARIANTS = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "spaces": lambda text: text.replace("\n", " \t\n  "),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("form", TEXT_VARIANTS)
def test_every_form_reads_as_the_clean_one(site, form):
    site.config.write_bytes(TEXT_VARIANTS[form](CONFIGURATION).encode())
    configuration = read_configuration(str(site.config))
    assert configuration.paths == ["/opt/é"]
    excluded = [path in configuration.excluded for path in ("/opt/a/x", "/opt/b c", "/opt/ab", "/opt")]
    assert excluded == [True, True, False, False]
    (smoke_test,) = configuration.smoke_tests
    assert (smoke_test.command, smoke_test.user, smoke_test.timeout) == ('"$ASLP_FILE" -v', "daemon", 5)
    assert "/opt/server" in smoke_test.files
    site.config.write_bytes(TEXT_VARIANTS[form]('version = 1\n/usr/bin/é\n# note\n"/a\\n"\n').encode())
    assert read_manifest(str(site.config)) == ["/usr/bin/é", "/a\n"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\nexclud = /a", 2, "unknown key"),
        ("exclude /a", 1, "not a setting"),
        ("exclude =", 1, "not an absolute path"),
        ("exclude = /a b", 1, "'b' is not an absolute path"),
        ("exclude = /a, /b", 1, "spaces between them"),
        ('exclude = "/a', 1, "left open"),
        ("version = 2", 1, "upgrade"),
        ("test = $ASLP_FILE", 1, "belongs to no program"),
        ("[/a]\n[/b]\ntest = $ASLP_FILE", 1, "has no test"),
        ("[/a]\ntest = /a -v", 2, "does not name the new file"),
        ("[/a]\ntest = $ASLP_FILE\ntest = $ASLP_FILE", 3, "twice"),
        ("[/a]\ntest = $ASLP_FILE\ntest-timeout = 0", 3, "seconds"),
        ("exclude = {/a,b}", 1, "'b' is not an absolute path"),
        ("exclude = /lib.so.{1..3}", 1, "not supported"),
        ("\n[/a[[:digit:]]]\ntest = $ASLP_FILE", 2, "not supported"),
        ("exclude = /a" + "{b,c}" * 40, 1, "alternatives"),
        ("e\0x\0", 1, "UTF-8"),
    ],
)
def test_a_syntax_error_is_reported_with_its_line(site, text, line, cause):
    site.config.write_text(text)
    with pytest.raises(AslpError, match=f"refresh.conf:{line}: .*{cause}"):
        read_configuration(str(site.config))


def test_a_syntax_error_in_the_configuration_stops_everything(site):
    program = site.install()
    site.config.write_text(f"exlude = {program}\n")
    assert_refused(site.refresh(program), "refresh.conf:1: ")
    assert site.is_prepared(program)


def test_any_path_survives_a_manifest(site):
    paths = sorted(["/plain", "/a b#c", "/end ", "/new\nline", "/é", "/\udcff", '/"'])
    site.config.write_bytes(format_manifest(paths))
    assert read_manifest(str(site.config)) == paths


def test_the_examples_in_the_default_configuration_are_valid(site):
    site.config.write_text(re.sub(r"(?m)^#(?=\S)", "", (ROOT / "packaging/refresh.conf").read_text()))
    assert len(read_configuration(str(site.config)).smoke_tests) == 1


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{a,b/c}", "a b/c"),
        ("{a,b/{c,d/e}}", "a b/c b/d/e"),
        ("**/c", "b/c c .hidden/c"),
        ("b/**", "b/c b/d/e"),
        ("**/d/**/e", "b/d/e"),
        ("[^ab.{]", "c"),
        ("{x,y}", "{x,y}"),
    ],
)
def test_patterns(site, pattern, expected):
    names = ["a", "b/c", "b/d/e", "c", ".hidden/c", "{x,y}"]
    for name in names:
        site.install(name)
    (site.bin / "b/d/cycle").symlink_to("/nonexistent" if pattern == "b/**" else site.bin)
    site.config.write_text(f"exclude = {site.bin}/{pattern}\n")
    configuration = read_configuration(str(site.config))
    assert [name for name in names if f"{site.bin}/{name}" in configuration.excluded] == expected.split()
    assert configuration.warnings == []


def test_a_pattern_without_a_match_is_reported_with_its_line(site):
    program = site.install()
    site.config.write_text(f"\nexclude = {site.bin}/{{program,absent}}\n[{site.bin}/*.so]\ntest = $ASLP_FILE\n")
    result = site.refresh("--quiet", program)
    assert result.returncode == 0 and site.is_prepared(program)
    assert re.findall(r"conf:(\d): '.*/(.*)' matches no file", result.stderr) == [("2", "absent"), ("3", "*.so")]


def test_a_wildcard_path_skips_files_without_a_map(site):
    program = site.install()
    (site.bin / "script").write_text("#!/bin/sh\n")
    site.config.write_text(f"path = {site.bin}/*\n")
    assert site.get_statuses("--manifests", site.manifests) == {"program": "refreshed"} and site.is_refreshed(program)
