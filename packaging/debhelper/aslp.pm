# The dh add-on that Build-Depends: dh-sequence-aslp loads.
use strict;
use warnings;
use Debian::Debhelper::Dh_Lib qw(dpkg_architecture_value error get_buildoption);

sub aslp_flags {
	open(my $pipe, '-|', 'aslp-rewrite', 'flags', @_) or error("cannot run aslp-rewrite: $!");
	my $flags = <$pipe>;
	close($pipe) or error("aslp-rewrite flags @_ failed");
	chomp($flags);
	return $flags;
}

# dh has exported dpkg-buildflags' answers by now. The _APPEND variable serves rules that ask it again.
sub aslp_append {
	my ($flags, @variables) = @_;
	for my $name (map { ($_, "DEB_${_}_APPEND") } @variables) {
		my $old = $ENV{$name} // '';
		$ENV{$name} = length($old) ? "$old $flags" : $flags if index($old, $flags) < 0;
	}
	return;
}

if (dpkg_architecture_value('DEB_HOST_ARCH') =~ /^(?:amd64|i386)$/ and not get_buildoption('noaslp')) {
	my @linkers = join(' ', map { $ENV{$_} // '' } qw(CC CXX CFLAGS CXXFLAGS LDFLAGS)) =~ /-fuse-ld=([a-z]+)/g;
	aslp_append(aslp_flags('--compile'), qw(CFLAGS CXXFLAGS OBJCFLAGS OBJCXXFLAGS FFLAGS FCFLAGS));
	aslp_append(aslp_flags('--link', '--linker', $linkers[-1] // 'bfd'), 'LDFLAGS');

	# dwz would leave the relocations of the debug sections stale. Before compat 12 there is no dh_dwz.
	insert_before('dh_dwz', 'dh_aslp') or insert_before('dh_strip', 'dh_aslp') or insert_after('dh_missing', 'dh_aslp');
	insert_after('dh_installdeb', 'dh_aslp_postinst');
	insert_before('dh_md5sums', 'dh_aslp_check');
}

1;
