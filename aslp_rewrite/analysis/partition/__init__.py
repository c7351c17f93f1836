"""Splits a linked file into regions and atoms."""
