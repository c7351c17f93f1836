// flags:
// ms_hook_prologue reserves int3 bytes before a function for a hot patch. No symbol covers them, and nothing refers to
// them.
// skip: -fcf-protection
#include <stdio.h>

#ifdef __clang__
#define HOOKABLE patchable_function_entry(16, 16)
#define FILL 0x90
#else
#define HOOKABLE ms_hook_prologue
#define FILL 0xcc
#endif
#define DEFINE(n) __attribute__((noinline, HOOKABLE)) int get_value##n(int x) { return x * n; }
DEFINE(3) DEFINE(5) DEFINE(7) DEFINE(9)

static int (*volatile functions[])(int) = {get_value3, get_value5, get_value7, get_value9};

int main(void)
{
    int failure_count = 0;
    for (int index = 0; index < 4; index++)
        for (int offset = 1; offset <= 16; offset++)
            failure_count += ((const unsigned char *)functions[index])[-offset] != FILL;
    printf("failure_count=%d\n", failure_count);
    return failure_count != 0;
}
