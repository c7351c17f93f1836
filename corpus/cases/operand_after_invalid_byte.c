// flags:
// After a byte that is no instruction, a linear decoder loses synchronisation: it misses an immediate, and so the
// operand's target.
// skip: -m32
#include <stdio.h>

__asm__(".pushsection .data\n.balign 4\n"
        ".type before,@object\nbefore: .long 1\n.size before,4\n"
        ".type value,@object\nvalue: .long 2\n.size value,4\n"
        ".text\n.globl store_and_print\n.type store_and_print,@function\nstore_and_print: .cfi_startproc\n"
        "jmp 1f\n.byte 0x06, 0xb0\n1: movl $0x90909090, value(%rip)\n"
        "mov value(%rip), %eax\ncmpq $0, puts@GOTPCREL(%rip)\nje 2f\n"
        "cmp $0x90909090, %eax\njne 2f\njmp puts@PLT\n2: mov $-1, %eax\nret\n"
        ".cfi_endproc\n.size store_and_print,.-store_and_print\n.popsection");

int store_and_print(const char *text);

int main(void)
{
    return putchar('>') < 0 || store_and_print("stored") < 0;
}
