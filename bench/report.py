"""Formats the benchmark's results as Markdown tables and an SVG chart."""

import math
from statistics import median
from typing import NamedTuple

from bench.scenarios.standard import Figures

FLOOR, BURNING, OURS, TUNED = "Floor", "Floor, same CPU", "clustermesh-sync", "Operator, tuned"

Results = dict[str, list[Figures]]  # by subject, one for each round

_COLOURS = {FLOOR: "#9aa0a6", BURNING: "#5f6368", OURS: "#1a73e8", TUNED: "#f9ab00"}
_WIDTH, _BAR, _LONGEST_BAR = 380, 20, 170


class Row(NamedTuple):
    title: str
    field: str
    unit: str
    limit: float  # the target is at most this, or this many times the figure of each of `bases`
    bases: tuple[str, ...] = ()


ROWS = (
    Row("Latency at 20 changes/s, p50", "slow_p50_ms", "ms", 1.25, (FLOOR,)),
    Row("Latency at 150 changes/s, p99", "fast_p99_ms", "ms", 2, (FLOOR, BURNING)),
    Row("Process start to the first write", "first_write_s", "s", 0.7),
    Row("Process start to 5,000 slices written", "start_s", "s", 1.2, (FLOOR,)),
    Row("CPU a change at 150/s", "cpu_ms", "ms", 0.09, (TUNED,)),
    Row("One change among 5,000 backends, CPU", "large_cpu_ms", "ms", 0.07, (TUNED,)),
    Row("Resident memory", "memory_mib", "MiB", 0.5, (TUNED,)),
)


def _rounds(row: Row, results: Results) -> dict[str, list[float]]:
    found = {name: [getattr(each, row.field) for each in all_] for name, all_ in results.items()}
    return {name: values for name, values in found.items() if None not in values}


def _values(row: Row, results: Results) -> dict[str, float]:
    return {name: median(values) for name, values in _rounds(row, results).items()}


def _show(value: float, unit: str) -> str:
    if unit == "ms" and value >= 1000:
        value, unit = value / 1000, "s"
    return f"{value:.{0 if value >= 100 else 1 if value >= 3 else 2}f} {unit}"


def _factor(ratio: float) -> str:
    return f"{ratio:.{3 if ratio < 0.2 else 2}f}"


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _target(row: Row) -> str:
    return f"{row.limit:g} {'x' if row.bases else row.unit}"


def _verdict(row: Row, results: Results) -> str:
    if not row.bases:
        return "met" if _values(row, results)[OURS] <= row.limit else "**missed**"
    return "; ".join(f"{base}: {_ratio(row, results, base)}" for base in row.bases)


def _ratio(row: Row, results: Results, base: str) -> str:
    rounds, values = _rounds(row, results), _values(row, results)
    if base not in values:
        return "not measured"
    each = [ours / theirs for ours, theirs in zip(rounds[OURS], rounds[base], strict=True)]
    ratio = values[OURS] / values[base]
    spread = f"{_factor(min(each))} to {_factor(max(each))}"
    return f"{_factor(ratio)} x ({spread}), {'met' if ratio <= row.limit else '**missed**'}"


def comparison(results: Results) -> str:
    lines = []
    for row in ROWS:
        values = _values(row, results)
        cells = [_show(values[name], row.unit) if name in values else "" for name in results]
        lines.append([row.title, *cells, _target(row), _verdict(row, results)])
    return _markdown(["", *results, "Target", "Result"], lines)


def scenarios(rows: dict[str, str]) -> str:
    return _markdown(["Scenario", "Result"], [list(row) for row in rows.items()])


def chart(results: Results) -> str:
    """Draws the results as SVG: one bar chart for each measurement, with its own linear scale."""
    height = 45 + _BAR * len(results)
    total = height * math.ceil(len(ROWS) / 2)
    parts = []
    for index, row in enumerate(ROWS):
        left, top = 10 + _WIDTH * (index % 2), 22 + height * (index // 2)
        parts.append(f'<text x="{left}" y="{top}" font-weight="bold">{row.title}</text>')
        values = _values(row, results)
        for line, (subject, value) in enumerate(values.items(), 1):
            y, length = (
                top + _BAR * line,
                max(1, round(_LONGEST_BAR * value / max(values.values()))),
            )
            parts += [
                f'<text x="{left}" y="{y}">{subject}</text>',
                f'<rect x="{left + 120}" y="{y - 12}" width="{length}" height="15" '
                f'fill="{_COLOURS[subject]}"/>',
                f'<text x="{left + 126 + length}" y="{y}">{_show(value, row.unit)}</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * _WIDTH}" height="{total}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
