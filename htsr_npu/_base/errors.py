"""The errors that a user is expected to meet."""


class HtsrError(Exception):
    """A job cannot be done. The message names the cause and the remedy, and is shown without a traceback."""

    exit_code = 1


class UsageError(HtsrError):
    """A command was called wrongly."""

    exit_code = 2
