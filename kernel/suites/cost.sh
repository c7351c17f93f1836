# shellcheck shell=bash disable=SC2154
# cost STOCK_DIR        count the instructions of process, memory and file operations beside a stock kernel

[[ -n $argument ]] || die "this suite compares two kernels; add the directory of kernel/build --stock"
check_image "$argument"

word_sizes=("${word_sizes[0]}")
size=${word_sizes[0]}
compile "$size" "$size/main" cost.c
compile "$size" "$size/dynamic" empty.c
compile "$size" "$size/static" empty.c -static
compile_init
pack_initramfs

# With -icount shift=0 the time stamp counter counts instructions, and a run repeats exactly.
count_instructions() {
    boot_guest "$1/bzImage" 900 "" -cpu "${GUEST_CPU:-qemu64,+rdrand}" -icount shift=0,sleep=off \
        -rtc base=2020-01-01,clock=vm -seed 1 >"$work/console"
    check_passed "$work/console"
    sed -n 's/^cost\t//p' "$work/console"
}

count_instructions "$argument" >"$work/stock"
count_instructions "$directory" >"$work/patched"
paste "$work/stock" "$work/patched" | awk -F '\t' -v limit=6 '
    BEGIN { printf "%-44s %9s %9s %8s\n", "instructions", "stock", "patched", "change" }
    {
        change = 100 * ($6 / $3 - 1)
        printf "%-44s %9d %9d %+7.1f%%%s\n", $2, $3, $6, change, $1 == "limited" ? "" : "  (no limit)"
        if ($1 == "limited" && change > limit) exceeds_limit = 1
    }
    END { exit exceeds_limit }' || die "an operation costs over 6% more than on the stock kernel; see the table"
