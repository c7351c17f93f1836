"""The tool's RPMs, and a package built with its macros. Debian's packages stand in for their dependencies."""

import pytest
from throwaway_root import GREETING, Root, build_tool, copy_greeter

FILES = ("/usr/bin/greeter", "/usr/lib64/libgreeting.so.1")
RPM = "rpm --nodeps --force-debian"
GREET = "LD_LIBRARY_PATH=/usr/lib64 greeter"

# What a distribution's own macros set: reproducible headers, dwz, MiniDebugInfo and a debuginfo package.
BUILD = """
mkdir -p /tmp/rpm/SOURCES; tar -cf /tmp/rpm/SOURCES/greeter.tar greeter
sed 's/^%prep/%debug_package\\n&/' greeter/greeter.spec >/tmp/rpm/greeter.spec
SOURCE_DATE_EPOCH=1700000000 rpmbuild -bb --nodeps /tmp/rpm/greeter.spec -D '_topdir /tmp/rpm' -D "_rpmdir $PWD" \
    -D 'use_source_date_epoch_as_buildtime 1' -D 'clamp_mtime_to_source_date_epoch 1' -D '_buildhost localhost' \
    -D '_libdir /usr/lib64' -D '_include_minidebuginfo 1' -D '_find_debuginfo_dwz_opts --run-dwz' 2>&1
rm -r /tmp/rpm
"""


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    build_tool("rpm", shared)
    root = Root(tmp_path_factory.mktemp("builder"), shared)
    root.get_output(f"{RPM} -i aslp-rewrite-*.rpm")
    copy_greeter(shared / "first")
    root.get_output(f"cd first; {BUILD}")
    return root


def test_two_builds_are_identical(builder):
    copy_greeter(builder.shared / "second")
    builder.get_output(f"cd second; {BUILD}")
    first, second = (sorted(builder.shared.glob(f"{name}/x86_64/*.rpm")) for name in ("first", "second"))
    assert len(first) == 3
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


def test_each_subpackage_lists_its_own_files(builder):
    for package, path in zip(("greeter", "greeter-libs"), FILES, strict=True):
        script = f"rpm2cpio first/x86_64/{package}-1*.rpm | cpio --quiet -i --to-stdout '*.list'"
        assert builder.get_output(script) == f"version = 1\n{path}\n"


def test_install_upgrade_and_removal(builder, tmp_path):
    copy_greeter(builder.shared / "upgrade")
    builder.get_output(f"cd upgrade; sed -i s/40/50/ */greeting.c; sed -i s/1.0/2.0/ */*.spec; {BUILD}")
    one, other = (Root(tmp_path / name, builder.shared) for name in ("one", "other"))
    one.get_output(f"{RPM} -i aslp-rewrite-[0-9]*.rpm; {RPM} -i first/x86_64/*.rpm")
    other.get_output(f"{RPM} -i first/x86_64/*.rpm")
    assert "greeter.c" in other.get_output("gdb -batch -ex 'info line main' /usr/bin/greeter")
    other.get_output(f"{RPM} -i aslp-rewrite-[0-9]*.rpm")
    assert all(one.hash_file(path) != other.hash_file(path) for path in FILES)
    for root in (one, other):
        assert all(path in root.run("rpm -Va --nodeps").stdout for path in FILES)
        before = [root.hash_file(path) for path in FILES]
        assert root.get_output(f"{GREET}; aslp-rewrite refresh -q; {GREET}") == GREETING * 2
        assert all(root.hash_file(path) not in before for path in FILES)
        assert root.get_output("aslp-rewrite refresh --check") == "intact: 2, skipped: 0, failed: 0\n"
    assert one.get_output("aslp-rewrite refresh /usr/lib/debug/usr") == "refreshed: 0, skipped: 0, failed: 0\n"

    one.get_output(f"{RPM} -U upgrade/x86_64/*.rpm")
    assert one.get_output(f"{GREET}; aslp-rewrite refresh --check -q") == GREETING.replace("42", "52")
    assert all(path in one.run("rpm -Va --nodeps").stdout for path in FILES)
    one.get_output(f"{RPM} -e greeter greeter-libs greeter-debuginfo; aslp-rewrite refresh")
    assert not one.list_remaining_files("greet", "history-1/")

    other.get_output(f"{RPM} -e aslp-rewrite")
    assert other.get_output("rpm -V --nodeps greeter greeter-libs") == ""
    assert not other.list_remaining_files("aslp_rewrite", "lib/aslp-rewrite", "aslp-refresh", "etc/aslp-rewrite")


def test_an_excluded_file_gets_no_map(builder):
    copy_greeter(builder.shared / "excluded")
    builder.get_output(f"cd excluded; sed -i '1a %aslp_exclude /usr/bin/*' */*.spec; {BUILD}")
    builder.get_output("cd excluded; rpm2cpio x86_64/greeter-1*.rpm | cpio -id")
    assert ".aslp" not in builder.get_output("readelf -SW excluded/usr/bin/greeter")
    assert builder.get_output("cat excluded/usr/share/aslp-rewrite/manifests/*") == "version = 1\n"


def test_a_library_that_upstream_strips_is_repaired(builder):
    copy_greeter(builder.shared / "stripped")
    builder.get_output(f"cd stripped; sed -i 's/install -D lib/install -sD lib/' */Makefile; {BUILD}")
    builder.get_output("cd stripped; rpm2cpio x86_64/greeter-libs-1*.rpm | cpio -id")
    script = "gcc greeter/greeter.c usr/lib64/libgreeting.so.1; LD_LIBRARY_PATH=usr/lib64 ./a.out"
    assert builder.get_output(f"cd stripped; {script}") == GREETING
