"""The cursor and the scroll position within one page."""

from collections.abc import Sequence
from dataclasses import dataclass

from daemon.cli.top.page import Subject


@dataclass
class Cursor:
    """It stays on its subject while lines come and go. With no subject on the page it only scrolls.

    Until the user has moved it, it stays on the first subject, which is the worst.
    """

    index: int | None = None
    subject: Subject | None = None
    top: int = 0  # the first line that shows
    moved: bool = False

    def follow(self, subjects: Sequence[Subject | None], height: int) -> None:
        """Finds its place on a page that has been drawn again."""
        index = self.index if self.moved and self.index is not None else 0
        if self.moved and subjects[index : index + 1] != [self.subject]:
            places = (i for i, each in enumerate(subjects) if each and each == self.subject)
            index = min(places, key=lambda place: abs(place - index), default=index)
        self._go(subjects, index, 1, height)

    def move(self, subjects: Sequence[Subject | None], lines: int, height: int) -> None:
        """Moves by that many lines, and then on to the next that has a subject."""
        if self.index is None:
            self.top += lines
        self.moved = True
        self._go(subjects, (self.index or 0) + lines, 1 if lines > 0 else -1, height)

    def _go(self, subjects: Sequence[Subject | None], index: int, step: int, height: int) -> None:
        index = max(0, min(index, len(subjects) - 1))
        found = _next(subjects, index, step)
        self.index = _next(subjects, index, -step) if found is None else found
        self.subject = None if self.index is None else subjects[self.index]
        if self.index is not None:
            # Show the lines that belong to it too: those below, and above the first any heading.
            following = _next(subjects, self.index + 1, 1)
            end = len(subjects) if following is None else following
            start = 0 if _next(subjects, self.index - 1, -1) is None else self.index
            self.top = max(min(max(self.top, end - height), start), self.index - height + 1)
        self.top = max(0, min(self.top, len(subjects) - height))


def _next(subjects: Sequence[Subject | None], start: int, step: int) -> int | None:
    indexes = range(start, len(subjects) if step > 0 else -1, step) if subjects else ()
    return next((index for index in indexes if subjects[index] is not None), None)
