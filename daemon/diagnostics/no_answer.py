"""The error of a command that cannot ask the daemon."""


class NoAnswerError(Exception):
    """The daemon could not be asked. The message names the cause and the fix.

    `final` means that trying again will not help.
    """

    def __init__(self, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.final = final
