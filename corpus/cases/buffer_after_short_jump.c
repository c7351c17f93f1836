// flags:
// A few int3 bytes after a function that ends in a two-byte jump are a variable, so a thunk must not go there.
// skip:
#include <stdio.h>

#define BEGIN(name) ".p2align 4\n.type " name ",@function\n" name ": .cfi_startproc\n"
#define END(name) ".cfi_endproc\n.size " name ",.-" name "\n"

__asm__(".pushsection .text\n" BEGIN("get_seven") "mov $7,%eax\nret\n" END("get_seven")
        ".globl jump_to_seven\n" BEGIN("jump_to_seven") "jmp get_seven\n" END("jump_to_seven")
        ".Lbuffer: .fill 14,1,0xcc\n" BEGIN("do_nothing") "ret\n" END("do_nothing")
        ".data\n.balign 8\n.globl buffer\nbuffer: .dc.a .Lbuffer\n.size buffer,.-buffer\n.popsection");

extern const unsigned char *volatile buffer;
int jump_to_seven(void);

int main(void)
{
    int changed_count = 0;
    for (int index = 0; index < 14; index++)
        changed_count += buffer[index] != 0xcc;
    printf("changed_count=%d\n", changed_count);
    return changed_count != 0 || jump_to_seven() != 7;
}
