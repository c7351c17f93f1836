"""Finds every field that holds an address, and the atom that it refers to."""
