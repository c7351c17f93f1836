"""Builds, rewrites, verifies and runs each program in a directory, for `verify --corpus`."""
