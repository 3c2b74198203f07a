"""The figures as Markdown tables and as a chart."""

from statistics import median
from typing import NamedTuple

from bench.standard import Figures

FLOOR, OURS, OPERATOR, TUNED = "Floor", "clustermesh-sync", "Operator", "Operator, tuned"

Results = dict[str, list[Figures]]  # by subject, one for each round

_COLOURS = {FLOOR: "#9aa0a6", OURS: "#1a73e8", OPERATOR: "#e8710a", TUNED: "#f9ab00"}
_WIDTH, _BAR, _LONGEST_BAR = 380, 20, 170


class Row(NamedTuple):
    title: str
    field: str
    unit: str
    base: str = ""  # the target is at most `ratio` times this subject's figure
    ratio: float = 0


ROWS = (
    Row("Latency at 20 changes/s, p50", "slow_p50_ms", "ms", FLOOR, 1.5),
    Row("Latency at 150 changes/s, p99", "fast_p99_ms", "ms", FLOOR, 2),
    Row("CPU a change at 150/s", "cpu_ms", "ms", TUNED, 0.1),
    Row("Process start to 5,000 slices written", "start_s", "s", FLOOR, 1.3),
    Row("One change among 5,000 backends, CPU", "large_cpu_ms", "ms", OPERATOR, 0.1),
    Row("Resident memory", "memory_mib", "MiB", TUNED, 0.6),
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


def comparison(results: Results) -> str:
    lines = []
    for row in ROWS:
        values = _values(row, results)
        cells = [_show(values[name], row.unit) if name in values else "" for name in results]
        verdict = "not measured"
        if OURS in values and row.base in values:
            ratio = values[OURS] / values[row.base]
            verdict = f"{_factor(ratio)} x, {'met' if ratio <= row.ratio else '**missed**'}"
        lines.append([row.title, *cells, f"{row.ratio:g} x {row.base.lower()}", verdict])
    return _markdown(["", *results, "Target", "Result"], lines)


def scenarios(rows: dict[str, str]) -> str:
    return _markdown(["Scenario", "Result"], [list(row) for row in rows.items()])


def chart(results: Results) -> str:
    """SVG: a panel of bars for each row, on a linear scale of its own."""
    height = 45 + _BAR * len(results)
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
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * _WIDTH}" height="{3 * height}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
