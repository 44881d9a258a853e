"""The two ways in which a run ends with a message and no traceback."""


class UserError(ValueError):
    """Bad usage or bad input. The command exits with status 2."""


class RunError(RuntimeError):
    """The run could not be completed. The command exits with status 1."""
