SECTIONS { state_start = .; } INSERT BEFORE .data;
SECTIONS { state_end = .; } INSERT AFTER .bss;
