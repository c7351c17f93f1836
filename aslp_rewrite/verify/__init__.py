"""Checks an output against its original, independently of the rewriter's analysis and output code."""
