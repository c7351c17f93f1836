"""The aslp-rewrite command: arguments and printing only. One module for each subcommand."""
