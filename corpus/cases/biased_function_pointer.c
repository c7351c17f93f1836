// flags:
// The assembler reduces static_function + constant to an offset in .text, which lies inside another function.
// skip: -Wl,-O2
#include <stdio.h>

#define DEFINE(n) static __attribute__((noinline, aligned(64))) int scale##n(int x) { return x * n + 1; }
DEFINE(3) DEFINE(5) DEFINE(7) DEFINE(9)
#define BIASES(f) (char *)f + 67, (char *)f + 68, (char *)f + 132, (char *)f - 61, (char *)f - 60

static char *volatile pointers[] = {BIASES(scale3), BIASES(scale5), BIASES(scale7), BIASES(scale9)};
static volatile int biases[] = {67, 68, 132, -61, -60};

__attribute__((noinline)) int call_from_operand(int x)
{
    char *volatile pointer = (char *)scale5 + 68;
    return ((int (*)(int))(pointer - biases[1]))(x);
}

int main(void)
{
    int sum = call_from_operand(1);
    for (int index = 0; index < 20; index++)
        sum += ((int (*)(int))(pointers[index] - biases[index % 5]))(index);
    printf("sum=%d\n", sum);
    return sum != 1416;
}
