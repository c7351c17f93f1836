"""Helpers that know nothing of ELF."""
