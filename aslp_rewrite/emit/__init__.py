"""Writes prepared, permuted and restored files."""
