# Every loaded byte is spelled out, so that any assembler and linker give the file that the stored parts describe.
        .text
        .globl _start
        .type _start, @function
_start: call greet
        movl status(%rip), %edi
        .byte 0xeb, leave - . - 1               # a short jump, which gets a thunk
        .size _start, . - _start

        .type greet, @function
greet:  movl $1, %eax
        movl $1, %edi
        movq pointer(%rip), %rsi
        movl $6, %edx
        syscall
        ret
        .size greet, . - greet

        .type leave, @function
leave:  movl $60, %eax
        movl zero, %edx
        syscall
        ud2
        .size leave, . - leave

        .data
        .globl pointer, status, text
pointer: .quad text
        .size pointer, 8
status: .long 42
        .size status, 4
text:   .ascii "hello\n"
        .size text, 6

        .comm zero, 4, 4
