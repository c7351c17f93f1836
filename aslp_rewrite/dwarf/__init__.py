"""Reads DWARF 2 to 5, and rewrites it for the shifts of an AddressMap."""
