# shellcheck shell=bash disable=SC2154
# launches [COUNT]      start fixed-address, PIE, static and rewritten programs COUNT times in all (10000)

launch_count=${argument:-10000}
check_launch_count "$launch_count"
check_aslp_rewrite_installed

word_sizes=("${word_sizes[0]}")
size=${word_sizes[0]}
compile "$size" "$size/main" launches.c
compile_workloads "$size"
compile "$size" original-fixed workload.c -no-pie -fno-pie -Wl,-q
compile "$size" original-pie workload.c -pie -fpie -Wl,-q
for kind in fixed pie; do
    aslp-rewrite "$root/original-$kind" -o "$root/$size/workloads/rewritten-$kind"
done
(cd "$root/$size" && printf '%s\n' workloads/* >commands)
workload_count=$(wc -l <"$root/$size/commands")
compile_init
pack_initramfs

boot_guest "$directory/bzImage" $((60 + launch_count / 2)) \
    "-- $(((launch_count + workload_count - 1) / workload_count))" | tee "$work/console"
check_passed "$work/console"
