"""The errors that the command line reports as one message."""


class InputError(ValueError):
    """Bad input or options. The message names the file or option and the cause. Exit code 2."""


class StorageError(OSError):
    """A result could not be written, as on a full disk. Exit code 1."""
