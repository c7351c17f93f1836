# shellcheck shell=bash disable=SC2154
# selftests [STOCK_DIR] run the kernel's mm and x86 selftests beside a stock kernel, or aslp=off (--debug kernels)

# shellcheck source=kernel/debian.sh
source "$KERNEL/debian.sh"

baseline_directory=${argument:-$directory}
check_image "$baseline_directory"
install_packages rsync libcap-dev libnuma-dev
make_debian_root
size=${word_sizes[0]}
compile "$size" power-off power_off.c

# Those that need a library which is not installed for this word size do not build, and are listed as missing.
built=$(realpath "$directory")/selftests
mkdir -p "$built"/{mm,x86} "$root/selftests"
make -s -C "$directory/objects" ARCH="$architecture" headers
for group in mm x86; do
    compiler=gcc
    [[ $group == x86 ]] || compiler="gcc -m$size"
    make -s -k -j"$JOBS" -C "$directory/linux/tools/testing/selftests/$group" OUTPUT="$built/$group" CC="$compiler" \
        ARCH="$architecture" KHDR_INCLUDES="-isystem $built/../objects/usr/include" >"$built/$group.log" 2>&1 || true
    find "$built/$group" -type f -executable -exec cp -t "$root/selftests" {} +
done
[[ $size == 32 ]] || cp /usr/lib/x86_64-linux-gnu/lib{cap,numa}.so.* "$root/usr/lib/x86_64-linux-gnu"
[[ $size == 32 ]] || add_libraries_of "$root"/selftests/*_32

# run_selftests DIR NAME [KERNEL_PARAMETERS]: leaves lines of "command, status, passed subtests" in $work/NAME.
run_selftests() {
    boot_debian "$1/bzImage" 3600 selftests-init "${3-}" >"$directory/selftests-$2.log"
    check_passed "$directory/selftests-$2.log"
    sed -n 's/^selftest\t//p' "$directory/selftests-$2.log" >"$work/$2"
}

{
    grep -v '^#' "$KERNEL/guest/mm-selftests"
    find "$built/x86" -type f \( -name '*_32' -o -name "*_$size" \) -printf '%f\n' | sort
} | grep -P "${SELFTESTS:-.}" >"$root/selftests/commands" || die "no selftest matches '${SELFTESTS-}'; change SELFTESTS"
run_selftests "$directory" patched

# Only the selftests that did not pass run again with the stock layout. A stock kernel ignores aslp=off.
awk -F '\t' '$2 != "passed" && $2 != "missing" { print $1 }' "$work/patched" >"$root/selftests/commands"
run_selftests "$baseline_directory" stock aslp=off

awk -F '\t' '
    FILENAME ~ /expected-differences$/ { if ($1 !~ /^#/) explanation[$1] = $2; next }
    FILENAME ~ /stock$/ { stock[$1] = $2; stock_subtests[$1] = $3; next }
    { total[$2]++ }
    $2 == "missing" { print $1 ": not built" }
    $1 in stock {
        regressed = stock[$1] == "passed" || stock_subtests[$1] > $3
        printf "%s: %s (%d ok); stock %s (%d ok)", $1, $2, $3, stock[$1], stock_subtests[$1]
        print !regressed ? "" : $1 in explanation ? "; expected: " explanation[$1] : "; REGRESSION"
        regressions += regressed && !($1 in explanation)
    }
    END {
        for (status in total) print total[status], status
        exit regressions || !total["passed"]
    }' "$KERNEL/guest/expected-differences" "$work/stock" "$work/patched" ||
    die "a selftest regressed from the stock kernel; see $directory/selftests-patched.log"
