"""Refreshes, checks and restores installed files in place."""
