# shellcheck shell=bash disable=SC2154
# compatibility [COUNT] start sanitizer builds, a JVM, Go programs and large reservations COUNT times each (100)

launch_count=${argument:-100}
check_launch_count "$launch_count"
install_packages clang-19 libclang-rt-19-dev
if [[ $architecture == x86_64 ]]; then
    command -v go >/dev/null || install_packages golang-go
    command -v jlink >/dev/null || install_packages openjdk-17-jdk-headless
fi

# add_command WORD...: a command to run in the directory of $size.
add_command() {
    echo "$*" >>"$root/$size/commands"
}

# add_sanitizer_build COMPILER SANITIZER [OPTION]
add_sanitizer_build() {
    local name=$1-$2${3-}
    COMPILER=$1 compile "$size" "$size/$name" sanitized.c -pthread "-fsanitize=$2" "${@:3}"
    add_libraries_of "$root/$size/$name"
    add_command "./$name"
}

add_go_programs() {
    go version
    GOCACHE=$work/go-cache go build -o "$root/64/go" "$KERNEL/guest/allocate.go"
    GOCACHE=$work/go-cache go build -race -o "$root/64/go-race" "$KERNEL/guest/allocate.go"
    add_libraries_of "$root/64/go-race"
    add_command ./go
    add_command ./go-race
}

add_jvm() {
    jlink --add-modules java.base --output "$root/jvm"
    "$root/jvm/bin/java" --version | sed -n 1p
    javac -d "$root/64" "$KERNEL/guest/Allocate.java"
    add_libraries_of "$root/jvm/bin/java" "$root"/jvm/lib/{server/libjvm,libjimage}.so
    add_command /jvm/bin/java -XX:+UseZGC Allocate
}

for size in "${word_sizes[@]}"; do
    compile "$size" "$size/main" launches.c
    compile "$size" "$size/empty-address" empty.c -fsanitize=address
    add_command ./empty-address
    add_sanitizer_build gcc address
    add_sanitizer_build gcc address -static-libasan
    add_sanitizer_build clang-19 address

    loader=$([[ $size == 64 ]] && echo /lib64/ld-linux-x86-64.so.2 || echo /lib/ld-linux.so.2)
    compile "$size" "$size/fixed" empty.c -no-pie -fno-pie
    add_command "$loader" ./fixed
    [[ $size == 64 ]] || continue

    compile 64 64/reserve reserve.c
    add_command ./reserve 1000 1
    add_command ./reserve 30 16
    add_command ./reserve 1000 32
    add_sanitizer_build gcc leak
    add_sanitizer_build gcc thread
    add_sanitizer_build gcc thread -static-libtsan
    for sanitizer in leak thread memory; do add_sanitizer_build clang-19 "$sanitizer"; done
    for sanitizer in dataflow numerical; do
        COMPILER=clang-19 compile 64 "64/empty-$sanitizer" empty.c "-fsanitize=$sanitizer"
        add_command "./empty-$sanitizer"
    done
    add_go_programs
    add_jvm
done
compile_init
pack_initramfs

boot_guest "$directory/bzImage" $((120 + 60 * launch_count)) "-- $launch_count" -m 2048 -cpu max | tee "$work/console"
check_passed "$work/console"
