%aslp_enable

Name: greeter
Version: 1.0
Release: 1
Summary: An example of a package that aslp-rewrite can refresh
License: MIT
Source0: greeter.tar
BuildRequires: aslp-rewrite-full
Requires: %{name}-libs = %{version}-%{release}

%description
A program that uses a library's code and data.

%package libs
Summary: The library of the example

%description libs
A library with code and data.

%prep
%setup -q -n greeter

%build
%set_build_flags
%make_build

%install
%make_install LIBDIR=%{_libdir}

%files
%{_bindir}/greeter
%aslp_manifest

%files libs
%{_libdir}/libgreeting.so.1
%aslp_manifest -n %{name}-libs %{_libdir}/libgreeting.so.*
