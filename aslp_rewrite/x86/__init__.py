"""The i386 and x86-64 psABIs and instruction sets, independent of ELF layout."""
