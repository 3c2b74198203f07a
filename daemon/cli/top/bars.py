"""What surrounds a page: the verdict and the tabs above, the keys below, and the list of keys."""

from collections.abc import Iterator, Sequence

from daemon.cli.output import age
from daemon.cli.top.lines import (
    BAD,
    BOLD,
    DIM,
    GOOD,
    PLAIN,
    REVERSE,
    WARNING,
    Line,
    Part,
    line,
    spread,
    wrapped,
)
from daemon.cli.top.lists import clock
from daemon.cli.top.page import STALE, Page, View, page_of, text_rows
from daemon.fleet.model import Presence
from daemon.runtime.findings import Severity, counted, some

_KEYS = (
    ("1 to 6, Tab", "Go to a page"),
    ("↑ ↓ j k", "Move; also PgUp, PgDn, Home and End"),
    ("← → h l", "Show other clusters' columns, if not all fit"),
    ("Enter", "Explain the service, problem, cluster or link, with the fix"),
    ("/", "Filter by words, such as a name or `failed over`"),
    ("Esc", "Go back, or clear the filter"),
    ("?", "Show this list"),
    ("q, Ctrl-C", "Quit"),
)
_SIGNS = (
    ("0.4ms", "The link works, with this round trip"),
    ("3!", "The service has 3 ready endpoints there, and a problem"),
    ("3*", "A drain or a limit leaves it 3"),
    ("-  ?", "The cluster does not have the service, or has not said"),
    (STALE, "Stale: it is the last that a silent daemon said"),
)


def verdict_lines(view: View) -> list[Line]:
    """The state of the whole fleet, and under it which clusters' data is stale."""
    fleet = view.fleet
    asked = fleet.importers
    answering = sum(each.status is not None and each.name not in view.stale for each in asked)
    facts = [*_counts(view), f"{answering} of {counted(len(asked), 'daemon')} answering"]
    if fleet.skipped:
        facts.append(f"{counted(len(fleet.skipped), 'context')} skipped")
    left = line(_verdict(view), " ", ", ".join(facts))
    lines = [spread(left, line((f"{clock(view.now)} UTC", DIM)), view.width)]
    if view.stale:
        ages = [f"{name} {age(each.age(view.now) or 0)} ago" for name, each in view.stale.items()]
        lines.append(line(("STALE", WARNING), f" ({STALE}) last heard from {some(ages)}"))
    return lines


def _verdict(view: View) -> Part:
    fleet = view.fleet
    if fleet.exit_status:
        return " NOT OK ", BAD + REVERSE
    if not fleet.listed or any(each.presence is Presence.ASKING for each in fleet.clusters):
        return " ASKING ", REVERSE
    return (" UNSURE ", WARNING + REVERSE) if view.stale else (" OK ", GOOD + BOLD + REVERSE)


def _counts(view: View) -> Iterator[str]:
    for severity, noun in ((Severity.ERROR, "failure"), (Severity.WARNING, "warning")):
        if count := sum(each.severity is severity for each in view.fleet.problems):
            yield counted(count, noun)


def tabs_line(titles: Sequence[str], current: int) -> Line:
    parts: list[Part] = []
    for index, title in enumerate(titles):
        text = f"{index + 1} {title}"
        parts.append((f"[{text}]", BOLD) if index == current else (f" {text} ", PLAIN))
    return line(*parts)


def keys_line(view: View, enter: str, position: str, *, can_go_back: bool) -> Line:
    """The keys that matter now. `enter` says what that key does, if anything."""
    keys = {"Enter": enter, "Esc": "back"} if can_go_back else {"Enter": enter, "/": "filter"}
    parts: list[Part] = []
    if view.words and not can_go_back:
        parts += [(f"/{view.filter.strip()}", REVERSE), "  "]
        keys = {"Enter": enter, "Esc": "clear"}
    for key, action in (keys | {"?": "keys", "q": "quit"}).items():
        parts += [(key, BOLD), f" {action}  "] if action else []
    return spread(line(*parts), line((position, DIM)), view.width)


def prompt_line(view: View) -> Line:
    typed = line("/", view.filter[-max(1, view.width - 2) :], (" ", REVERSE))
    return spread(typed, line(("Enter", BOLD), " keep  ", ("Esc", BOLD), " clear"), view.width)


def keys_page(view: View) -> Page:
    lines: list[Line] = []
    for title, entries in (("Keys", _KEYS), ("Signs", _SIGNS)):
        lines.append(line((title, BOLD)))
        for key, meaning in entries:
            lines += wrapped(line(f"  {key:<13}"), meaning, view.width)
        lines.append([])
    lines += wrapped([], "This view only reads. Times are in UTC.", view.width)
    if skipped := view.fleet.skipped:
        lines += wrapped([], f"Contexts without our daemon: {', '.join(skipped)}", view.width)
    return page_of(text_rows(lines))
