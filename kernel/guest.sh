# shellcheck shell=bash
# Builds a guest's files and boots it. Expects $architecture, $directory and the temporary directory $work.
# shellcheck disable=SC2154

root=$work/root

# The word sizes of the programs that this kernel runs, its own first.
if [[ $architecture == x86_64 ]]; then word_sizes=(64 32); else word_sizes=(32); fi

# compile WORD_SIZE OUTPUT ARGUMENT...: OUTPUT is a path in the guest, sources are in kernel/guest.
# COMPILER replaces gcc.
compile() {
    local size=$1 output=$root/$2
    shift 2
    mkdir -p "${output%/*}"
    (cd "$KERNEL/guest" && "${COMPILER:-gcc}" "-m$size" -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -o "$output" "$@")
}

# Copy the loader and libraries of the given programs into the guest.
add_libraries_of() {
    local library
    { ldd "$@" 2>/dev/null || true; } | sed -nE 's|^\s+(.* => )?(/\S+) \(0x.*|\2|p' | sort -u | while read -r library; do
        [[ $library == "$root"/* ]] || install -D "$library" "$root/$library"
    done
}

pack_initramfs() {
    mkdir -p "$root"/{proc,sys,dev,tmp}
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initrd.cpio"
}

# boot_guest IMAGE TIMEOUT_SECONDS KERNEL_PARAMETERS [QEMU_OPTION...]: prints the console.
boot_guest() {
    local image=$1 timeout_seconds=$2 parameters=$3
    shift 3
    [[ ! -e $work/initrd.cpio ]] || set -- -initrd "$work/initrd.cpio" "$@"
    timeout --foreground "$timeout_seconds" qemu-system-x86_64 -accel tcg -nic none -m 512 \
        -nodefaults -display none -serial stdio -no-reboot -kernel "$image" \
        -append "console=ttyS0 quiet panic=-1 $parameters" "$@" </dev/null |
        sed -u 's/\r$//' || die "QEMU failed, or the guest ran for over $timeout_seconds s; see its console"
}

check_image() {
    [[ -f $1/bzImage ]] || die "$1/bzImage does not exist; make it with kernel/build"
}

check_launch_count() {
    [[ $1 =~ ^[1-9][0-9]*$ ]] || die "'$1' is not a number of launches; give a positive integer"
}

check_aslp_rewrite_installed() {
    command -v aslp-rewrite >/dev/null || die "aslp-rewrite is not on PATH; install it, or activate its environment"
}

check_no_kernel_warning() {
    ! grep -E '(WARNING|BUG|Oops):|kernel BUG|Kernel panic' "$1" || die "the kernel logged a warning; see the lines above"
}

# Require the final line, since a guest that crashes early prints no failure.
check_passed() {
    check_no_kernel_warning "$1"
    grep -qx 'guest passed' "$1" || die "the guest's tests failed; see the lines above"
}

# The workload, linked in each way that the loader treats differently.
compile_workloads() {
    local size=$1
    compile "$size" "$size/workloads/fixed" workload.c -no-pie -fno-pie
    compile "$size" "$size/workloads/pie" workload.c -pie -fpie
    compile "$size" "$size/workloads/static" workload.c -static
    compile "$size" "$size/workloads/static-pie" workload.c -static-pie -fpie
}

# Thirty distinct files, since the loader maps each file once.
compile_libraries() {
    local size=$1 number
    compile "$size" "$size/libraries/0.so" library.c -shared -fpic
    for number in {1..29}; do cp "$root/$size/libraries/"{0,"$number"}.so; done
}

# /init runs /WORD_SIZE/main for each word size.
compile_init() {
    compile "${word_sizes[0]}" init init.c
    add_libraries_of "$root/init" "$root"/*/main
}
