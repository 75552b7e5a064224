"""One module a command: arguments, then library calls, then an exit code."""
