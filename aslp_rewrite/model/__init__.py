"""The rewrite map, layouts and address translation. Nothing here does I/O."""
