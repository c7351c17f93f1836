// flags: -Wl,-T,layout.ld
// A linker script's ALIGN, before or inside an output section, never reaches sh_addralign.
// skip: -fuse-ld=gold -fuse-ld=mold
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

char guarded[10] __attribute__((section(".guarded"), used)) = "secret";
char first_value __attribute__((section(".first_line"), used)) = 1;
char second_value __attribute__((section(".second_line"), used)) = 2;
extern char second_line[];
volatile int neighbour = 1, zeroed_neighbour;

int main(void)
{
    char *volatile page = guarded, *volatile line = second_line;
    int status = mprotect(page, 4096, PROT_NONE);
    neighbour += zeroed_neighbour++ + first_value;
    printf("status=%d line_offset=%d\n", status, (int)((uintptr_t)line % 256));
    return status != 0 || (uintptr_t)line % 256 != 0 || mprotect(page, 4096, PROT_READ | PROT_WRITE) != 0;
}
