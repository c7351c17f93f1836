"""The tool's .debs, and a package built through the debhelper add-on."""

import pytest
from aslp_rewrite.cli.main import COMMANDS
from throwaway_root import GREETING, Root, build_tool, copy_greeter

FILES = ("/usr/bin/greeter", "/usr/lib/libgreeting.so.1")
# This machine's compilers need not come from packages, so only the add-on's presence is left to dpkg to check.
BUILD = "dpkg-checkbuilddeps -I; dpkg-buildpackage --build=binary --no-sign --no-check-builddeps 2>&1"


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    build_tool("deb", shared)
    root = Root(tmp_path_factory.mktemp("builder"), shared)
    root.get_output("dpkg -i aslp-rewrite_*.deb aslp-rewrite-full_*.deb")
    copy_greeter(shared / "first")
    root.get_output(f"cd first/greeter; {BUILD}")
    return root


@pytest.fixture(scope="module")
def upgrade(builder):
    """Version 2 has a service, and another count."""
    source = copy_greeter(builder.shared / "upgrade")
    (source / "debian/greeter.service").write_text("[Service]\nExecStart=/usr/bin/greeter\n")
    builder.get_output(f"cd upgrade/greeter; sed -i s/40/50/ greeting.c; sed -i s/1.0/2.0/ debian/changelog; {BUILD}")
    return "upgrade/greeter_2.0_amd64.deb"


def test_two_builds_are_identical(builder):
    copy_greeter(builder.shared / "elsewhere")
    builder.get_output(f"cd elsewhere/greeter; {BUILD}")
    for name in ("greeter_1.0_amd64.deb", "greeter-dbgsym_1.0_amd64.deb"):
        assert (builder.shared / "first" / name).read_bytes() == (builder.shared / "elsewhere" / name).read_bytes()


def test_install_upgrade_and_removal(builder, upgrade, tmp_path):
    one, other = (Root(tmp_path / name, builder.shared) for name in ("one", "other"))
    one.get_output("dpkg -i aslp-rewrite_*.deb; dpkg -i first/greeter_*.deb")
    other.get_output("dpkg -i first/greeter*.deb; dpkg -i aslp-rewrite_*.deb")
    assert all(one.hash_file(path) != other.hash_file(path) for path in FILES)
    for root in (one, other):
        assert all(path in root.run("dpkg --verify greeter").stdout for path in FILES)
        assert root.get_output("greeter") == GREETING
        before = [root.hash_file(path) for path in FILES]
        assert root.get_output("/etc/cron.daily/aslp-rewrite 2>&1; greeter") == GREETING
        assert all(root.hash_file(path) not in before for path in FILES)
        assert root.get_output("aslp-rewrite refresh --check") == "intact: 2, skipped: 0, failed: 0\n"
    assert "full aslp-rewrite package" in one.run("gcc -Wl,-q first/*/*.c; aslp-rewrite prepare a.out").stderr

    one.get_output(f"dpkg -i {upgrade}")
    assert one.get_output("greeter; aslp-rewrite refresh --check -q") == GREETING.replace("42", "52")
    assert all(path in one.run("dpkg --verify greeter").stdout for path in FILES)
    assert "warning" not in one.get_output("dpkg --purge greeter 2>&1; aslp-rewrite refresh")
    assert not one.list_remaining_files("greet", "history-1/")

    assert "warning" not in other.get_output("dpkg --purge aslp-rewrite 2>&1")
    assert not any(path in other.run("dpkg --verify greeter").stdout for path in FILES)
    assert not other.list_remaining_files("aslp_rewrite", "lib/aslp-rewrite", "aslp-refresh", "etc/aslp-rewrite")


def test_a_service_is_refreshed_before_it_starts(builder, upgrade):
    script = builder.get_output(f"dpkg-deb --info {upgrade} postinst")
    assert script.index("aslp-rewrite refresh --new") < script.index("deb-systemd-invoke")


def test_programs_are_permuted_before_another_packages_script_starts_them(builder, tmp_path):
    """One package has the service and is configured first, and the other starts its program before #DEBHELPER#."""
    debian = copy_greeter(builder.shared / "split") / "debian"
    with (debian / "control").open("a") as file:
        file.write("\nPackage: greeter-common\nArchitecture: all\nDescription: service\n The service.\n")
    (debian / "greeter.install").write_text("usr\n")
    (debian / "greeter-common.service").write_text("[Service]\nExecStart=/usr/bin/greeter\n")
    for package in ("greeter", "greeter-common"):
        (debian / f"{package}.postinst").write_text(
            f"#!/bin/sh\ncat {' '.join(FILES)} >/tmp/started\nexit\n#DEBHELPER#\n"
        )
    builder.get_output(f"cd split/greeter; {BUILD}")
    root = Root(tmp_path, builder.shared)
    root.get_output("dpkg -i aslp-rewrite_*.deb")
    for package in ("greeter", "greeter-common"):
        root.get_output("dpkg --no-triggers --unpack split/greeter_*.deb split/greeter-common_*.deb")
        root.get_output(f"dpkg --no-triggers --configure {package}; cat {' '.join(FILES)} | cmp - /tmp/started")
        assert all(path in root.run("dpkg --verify greeter").stdout for path in FILES)


def test_a_library_that_upstream_strips_is_repaired_or_fails_the_build(builder):
    source = copy_greeter(builder.shared / "stripped")
    builder.get_output(f"cd stripped/greeter; sed -i 's/install -D/& -s/' Makefile; {BUILD}")
    script = "gcc greeter.c debian/greeter/usr/lib/libgreeting.so.1; LD_LIBRARY_PATH=debian/greeter/usr/lib ./a.out"
    assert builder.get_output(f"cd stripped/greeter; {script}") == GREETING
    with (source / "debian/rules").open("a") as file:
        file.write("override_dh_aslp:\n")
    result = builder.run(f"cd stripped/greeter; {BUILD}")
    assert result.returncode and "libgreeting.so.1: .dynsym entry" in result.stdout


def test_the_build_is_exact_and_its_debug_package_fits(builder):
    builder.get_output("for deb in first/*.deb; do dpkg-deb -x $deb unpacked; done")
    gdb = "gdb -batch -iex 'set debug-file-directory unpacked/usr/lib/debug' -ex 'info line main'"
    assert "greeter.c" in builder.get_output(f"{gdb} unpacked/usr/bin/greeter")
    assert ".data.greeting_count" in builder.get_output("readelf -SW first/greeter/libgreeting.so.1")


def test_an_excluded_file_is_left_out_and_a_lost_map_fails_the_build(builder):
    rules = copy_greeter(builder.shared / "broken") / "debian/rules"
    with rules.open("a") as file:
        file.write("override_dh_aslp:\n\tdh_aslp -Xlibgreeting\n")
        file.write("execute_after_dh_strip:\n\tobjcopy -R .aslp debian/greeter/usr/bin/greeter\n")
    result = builder.run(f"cd broken/greeter; {BUILD}")
    assert result.returncode and "usr/bin/greeter: a later step removed its map" in result.stdout
    manifest = rules.parent / "greeter/usr/share/aslp-rewrite/manifests/greeter:amd64.list"
    assert manifest.read_text() == "version = 1\n/usr/bin/greeter\n"


def test_systemd_accepts_the_units_and_the_drop_in(builder):
    script = """
        cd /etc/systemd/system; mkdir shop.service.d
        ln -s /usr/share/aslp-rewrite/refresh-after-crash.conf shop.service.d
        printf '[Service]\\nExecStart=/bin/true\\n' >shop.service
        systemd-analyze verify aslp-refresh.service aslp-refresh.timer shop.service 2>&1"""
    assert builder.get_output(script) == ""
    assert builder.get_output("systemctl is-enabled aslp-refresh.timer") == "enabled\n"


def test_only_a_crash_refreshes_a_services_program(builder):
    """No service manager runs here, so a script answers as `systemctl show` does."""
    answer = "{ path=/opt/a shop ; argv[]=/opt/a shop -x ; ignore_errors=no ; pid=0 ; code=(null) ; status=0/0 }"
    script = f"""
        mkdir -p /opt; dpkg-deb -x first/greeter_*.deb /opt/tree; cp /opt/tree/usr/bin/greeter '/opt/a shop'
        printf '#!/bin/sh\\necho "%s"' '{answer}' >/usr/sbin/systemctl; chmod +x /usr/sbin/systemctl
        for result in success core-dump; do
            echo $result; SERVICE_RESULT=$result /usr/lib/aslp-rewrite/refresh-after-crash shop /opt/tree/usr/lib
        done
        rm /usr/sbin/systemctl"""
    assert builder.get_output(script) == "success\ncore-dump\nrefreshed: 2, skipped: 0, failed: 0\n"


def test_the_man_page_and_the_completions(builder):
    manual = builder.get_output("dpkg-deb -x aslp-rewrite_*.deb tool; man --warnings -l tool/usr/share/man/*/* 2>&1")
    assert "--dry-run" in manual and "troff" not in manual
    assert all(f"\n{name.upper()}\n" in manual for name in COMMANDS)

    def complete_words(*words):
        script = f"COMP_WORDS=(aslp-rewrite {' '.join(words)}); COMP_CWORD={len(words)}; _aslp_rewrite"
        source = ". /usr/share/bash-completion/completions/aslp-rewrite"
        return builder.get_output(f"bash -c '{source}; {script}; echo ${{COMPREPLY[@]}}'").split()

    assert complete_words("re") == ["refresh", "restore"]
    assert complete_words("refresh", "--d") == ["--dry-run"]
    assert complete_words("flags", "--linker", "m") == ["mold"]
    assert builder.get_output("zsh -n /usr/share/zsh/vendor-completions/_aslp-rewrite 2>&1") == ""
