PHDRS { head PT_LOAD FILEHDR PHDRS FLAGS(4); code PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); }
SECTIONS {
    . = 0x400000 + SIZEOF_HEADERS;
    .rodata : { BYTE(1) } :head
    .text 0x401000 : { *(.text) } :code
    .data 0x402000 : { *(.data) } :data
    .bss : { *(.bss COMMON) } :data
    /DISCARD/ : { *(.note.*) }
}
