SECTIONS {
    .guarded ALIGN(4096) : { KEEP(*(.guarded)) . = ALIGN(4096); }
    .cache_lines : { KEEP(*(.first_line)) . = ALIGN(256); second_line = .; KEEP(*(.second_line)) }
} INSERT AFTER .data;
