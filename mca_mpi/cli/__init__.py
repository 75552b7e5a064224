"""The command line: flags, then one workflow, then messages and an exit code."""
