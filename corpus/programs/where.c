// Prints where its functions and objects are.
#include <stdio.h>

static int counter = 1;
static char buffer[64];

static void show(void)
{
    printf("show %p, counter %p, buffer %p\n", (void *)show, (void *)&counter, (void *)buffer);
}

int main(void)
{
    printf("main %p, ", (void *)main);
    show();
}
