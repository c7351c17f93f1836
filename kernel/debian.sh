# shellcheck shell=bash
# A Debian root on a disk, for the suites that need a shell. Needs a kernel from kernel/build --debug.
# shellcheck disable=SC2154

# Bootstraps once into DIR/debian, and copies that to the guest's root.
make_debian_root() {
    local cache=$directory/debian debian_architecture=${architecture/x86_64/amd64}
    grep -qsx CONFIG_VIRTIO_BLK=y "$directory/objects/.config" ||
        die "$directory has no kernel that can use a disk; build one with kernel/build --debug"
    ((EUID == 0)) || die "debootstrap needs root; run this suite as root"
    install_packages debootstrap e2fsprogs
    if [[ ! -d $cache ]]; then
        debootstrap --variant=minbase --arch="$debian_architecture" --include=python3,gcc,libc6-dev \
            bookworm "$cache.partial" >"$directory/debootstrap.log" ||
            die "debootstrap failed; see $directory/debootstrap.log"
        rm -f "$cache.partial"/var/cache/apt/archives/*.deb
        mv "$cache.partial" "$cache"
    fi
    cp -a "$cache" "$root"
}

# boot_debian IMAGE TIMEOUT_SECONDS SCRIPT [KERNEL_PARAMETERS]: runs the script of kernel/guest as the first process.
boot_debian() {
    install "$KERNEL/guest/$3" "$root/init"
    # In larger inodes mke2fs stores extended attributes inline, where the ext2 driver does not read them.
    mke2fs -q -F -t ext2 -I 128 -d "$root" "$work/disk" 2G >/dev/null
    # QEMU 7.2 takes a far return in user mode for a supervisor access, which SMAP turns into an oops.
    boot_guest "$1" "$2" "root=/dev/vda rw init=/init secretmem.enable=1 transparent_hugepage=madvise ${4-}" \
        -m 2048 -cpu "${GUEST_CPU:-max,-smap}" -smp 2 -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe"
}
