"""The one error that the lab raises."""


class LabError(Exception):
    """Its message names the cause, and is fit to show without a traceback."""
