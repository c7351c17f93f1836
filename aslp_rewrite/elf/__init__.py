"""ELF tables as numpy arrays, for both classes, independent of permutation."""
