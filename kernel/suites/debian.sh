# shellcheck shell=bash disable=SC2154
# debian                boot a Debian root to a shell, and run Python, gcc and sanitizers (--debug kernel)

# shellcheck source=kernel/debian.sh
source "$KERNEL/debian.sh"

check_aslp_rewrite_installed
make_debian_root
compile "${word_sizes[0]}" power-off power_off.c
# exec cannot recognize a preloaded runtime. mke2fs copies the attribute to the disk.
compile "${word_sizes[0]}" opted-out empty.c
aslp-rewrite optout "$root/opted-out"
boot_debian "$directory/bzImage" 900 debian-init | tee "$work/console"
check_passed "$work/console"
