# packaging/build-packages defines `staged` and `tool_version`.
%global debug_package %{nil}
%global _build_id_links none
%global __os_install_post %{nil}

Name: aslp-rewrite
Version: %{tool_version}
Release: 1
Summary: Gives installed programs a new layout every day
License: MIT
AutoReqProv: no
Requires: python3 >= 3.11, python3-numpy >= 1.24, python3-xxhash >= 3.0, python3-zstandard >= 0.20

%description
Address Space Layout Permutation moves each function and data object of a program.
This package refreshes and restores prepared files, on install and from a daily timer.

%package full
Summary: Prepares programs for address space layout permutation
License: MIT and BSD-3-Clause and Apache-2.0 and GPL-2.0-only and NCSA and Unlicense
AutoReqProv: no
Requires: %{name} = %{version}-%{release}, python(abi) = %{python_abi}

%description full
The libraries that analysis needs, and RPM macros for building packages.

%install
cp -a %{staged}/aslp-rewrite/. %{staged}/aslp-rewrite-full/. %{buildroot}

%post
/usr/bin/python3 -I -m compileall -q /usr/lib/aslp-rewrite/aslp_rewrite || :
if [ "$1" = 1 ] && [ -x /usr/bin/systemctl ]; then
    systemctl enable --quiet aslp-refresh.timer || :
    [ ! -d /run/systemd/system ] || systemctl start aslp-refresh.timer || :
fi

%preun
if [ "$1" = 0 ]; then
    [ ! -d /run/systemd/system ] || systemctl stop aslp-refresh.timer aslp-refresh.service || :
    [ ! -x /usr/bin/systemctl ] || systemctl disable --quiet aslp-refresh.timer || :
    /usr/bin/aslp-rewrite restore --all --quiet || :
    find /usr/lib/aslp-rewrite -name __pycache__ -prune -exec rm -rf {} +
    rm -rf /var/lib/aslp-rewrite
fi

%preun full
[ "$1" != 0 ] || find /usr/lib/aslp-rewrite/bundled -name __pycache__ -prune -exec rm -rf {} +

# Once a package and before its own scripts, so that its service starts in a new layout. rpm writes the paths to us.
%filetriggerin -- /usr/share/aslp-rewrite/manifests
cat >/dev/null
/usr/bin/aslp-rewrite refresh --new --quiet || :

%files
%dir /etc/aslp-rewrite
%config(noreplace) /etc/aslp-rewrite/refresh.conf
%config(noreplace) /etc/cron.daily/aslp-rewrite
/usr/bin/aslp-rewrite
%dir /usr/lib/aslp-rewrite
/usr/lib/aslp-rewrite/aslp_rewrite
/usr/lib/aslp-rewrite/main
/usr/lib/aslp-rewrite/refresh-after-crash
/usr/lib/systemd/system/aslp-refresh.*
/usr/share/aslp-rewrite
/usr/share/bash-completion/completions/aslp-rewrite
/usr/share/zsh/site-functions/_aslp-rewrite
%doc /usr/share/doc/aslp-rewrite
%doc /usr/share/man/man1/aslp-rewrite.1

%files full
/usr/lib/aslp-rewrite/bundled
/usr/lib/rpm/macros.d/macros.aslp
