"""The error of a command that cannot ask the daemon."""


class NoAnswerError(Exception):
    """Its message names the cause and the fix. Unless it is `final`, the cause may pass."""

    def __init__(self, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.final = final
