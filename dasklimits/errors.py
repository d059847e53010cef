"""The one exception that commands print without a traceback."""


class LimitsError(Exception):
    """A failure that the user can mend. The message names the cause and the remedy."""
