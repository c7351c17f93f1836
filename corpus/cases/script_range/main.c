// flags: -Wl,-T,layout.ld
// Two linker script symbols outside any output section enclose every object of .data and .bss.
// skip: -fuse-ld=gold -fuse-ld=mold -mcmodel=medium -fuse-ld=lld -fdata-sections
#include <stdio.h>

#define DEFINE(n) long value##n = n; long zeroed##n;
DEFINE(1) DEFINE(2) DEFINE(3) DEFINE(4)

extern char state_start[], state_end[];
long *volatile objects[] = {&value1, &value2, &value3, &value4, &zeroed1, &zeroed2, &zeroed3, &zeroed4};

int main(void)
{
    int outside_count = 0;
    for (int index = 0; index < 8; index++)
        outside_count += (char *)objects[index] < state_start || (char *)(objects[index] + 1) > state_end;
    printf("outside_count=%d\n", outside_count);
    return outside_count != 0;
}
