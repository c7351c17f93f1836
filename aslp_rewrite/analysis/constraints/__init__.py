"""Finds what must stay adjacent, aligned or in position."""
