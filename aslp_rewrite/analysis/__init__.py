"""Cuts a linked file into units, finds its references and decides who owns each."""
