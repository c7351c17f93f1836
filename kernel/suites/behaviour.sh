# shellcheck shell=bash disable=SC2154
# behaviour             placement, room to grow, the window, switches, recognition, stack pinning and vmalloc (the default)

# report.c, linked in each way that exec tells apart.
compile_reports() {
    local size=$1 sanitizer=thread runtime=tsan exports=()
    [[ $size == 64 ]] || sanitizer=address runtime=asan
    compile "$size" "$size/report" report.c
    compile "$size" "$size/report-static-pie" report.c -static-pie -fpie
    compile "$size" "$size/report-shared-sanitizer" report.c "-fsanitize=$sanitizer"
    compile "$size" "$size/report-static-sanitizer" report.c "-fsanitize=$sanitizer" "-static-lib$runtime"
    [[ $size == 32 ]] || compile 64 64/report-address-sanitizer report.c -fsanitize=address
    # Enough symbols for exec to search the hash table. The last two have the hashes of __tsan_init and __asan_init.
    exports=(__tsan_init{1..100} __tsan_injS __asan_injS)
    exports=("${exports[@]/#/-Wl,--defsym=}")
    compile "$size" "$size/report-similar-symbols" report.c -rdynamic "${exports[@]/%/=main}"
    add_libraries_of "$root/$size"/report-*-sanitizer
}

for size in "${word_sizes[@]}"; do
    compile "$size" "$size/main" harness.c layout.c {exec,mmap,window,switch,recognition,pin,vmalloc}_test.c -pthread
    compile_reports "$size"
    compile "$size" "$size/empty-fixed" empty.c -no-pie -fno-pie
    compile_workloads "$size"
    compile "$size" "$size/workloads/far-apart" workload.c -no-pie -fno-pie -Wl,-Tdata=0x90000000 \
        "$([[ $size == 64 ]] && echo -mcmodel=large || echo -mtune=generic)" -nostartfiles -DCUSTOM_ENTRY
    compile "$size" "$size/workloads/aligned" workload.c -pie -fpie -Wl,-z,max-page-size=0x200000 -DALIGNMENT=0x200000
    compile "$size" "$size/workloads/huge" workload.c -pie -fpie -DBSS_SIZE=1500000000
    compile_libraries "$size"
done
compile_init
pack_initramfs

# -cpu max has 5-level paging. A debug kernel uses the second CPU.
boot_guest "$directory/bzImage" 1200 "" -cpu max -smp 2 | tee "$work/all"
check_passed "$work/all"

echo "with aslp=off:"
boot_guest "$directory/bzImage" 120 "aslp=off -- boot_parameter_restores_stock_layout" | tee "$work/off"
check_passed "$work/off"

echo "two boots on a CPU without RDRAND:"
for run in first second; do
    boot_guest "$directory/bzImage" 120 "-- vmalloc_areas_are_apart" | tee "$work/$run"
    check_passed "$work/$run"
done
# 32-bit zones are narrow enough for one address to recur by chance, but not three.
[[ $(grep -m1 'vmalloc areas' "$work/first") != "$(grep -m1 'vmalloc areas' "$work/second")" ]] ||
    die "two boots had the same vmalloc addresses; build with CONFIG_ASLP_VMALLOC"
echo "passed"
