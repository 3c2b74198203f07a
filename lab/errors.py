"""The one error that the lab raises."""


class LabError(Exception):
    """A failure of the lab. Its message names the cause, and is shown without a traceback."""
