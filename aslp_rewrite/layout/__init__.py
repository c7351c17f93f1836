"""Assigns addresses: computes a layout from a rewrite map, options and a seed."""
