"""The `inspect` command's measurements and reports."""
