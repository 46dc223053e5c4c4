"""Draws the workloads' rates as bars, each workload to a scale of its own."""

from measure.lab import CORELOG, FLUSHED, KAFKA, TITLES
from measure.results import Results
from measure.sections import workloads
from measure.tables import number, times

COLOURS = {CORELOG: "#0072b2", KAFKA: "#8a929c", FLUSHED: "#e69f00"}
LEGEND = {
    CORELOG: "corelog: durable",
    KAFKA: "Kafka: its defaults, not flushed",
    FLUSHED: "Kafka flushed: durable",
}
PANELS = {
    "records_per_second": "Records a second",
    "records_per_cpu_second": "Records per broker CPU-second",
}
WIDTH, MARGIN, PANELS_LEFT, PANEL_WIDTH = 880, 16, 96, 392
LONGEST_BAR, BAR_HEIGHT, BAR_PITCH, GROUP_GAP = 250, 13, 15, 13


def render(results: Results) -> str:
    shapes = []
    for index, (broker, meaning) in enumerate(LEGEND.items()):
        x = PANELS_LEFT + (0, 150, 392)[index]
        shapes += [bar(x, 16, BAR_HEIGHT, broker), text(x + 19, 27, meaning)]
    for index, title in enumerate(PANELS.values()):
        shapes.append(text(PANELS_LEFT + index * PANEL_WIDTH, 58, title, "title"))
    top = 70
    for name in workloads.PER_CPU_TARGETS:
        rows = {broker: results.get("workloads", name, broker) for broker in COLOURS}
        rows = {broker: row for broker, row in rows.items() if PANELS.keys() <= row.keys()}
        if not rows:
            continue
        shapes.append(text(MARGIN, top + len(rows) * BAR_PITCH // 2 + 4, name, "title"))
        for index, figure in enumerate(PANELS):
            values = {broker: row[figure] for broker, row in rows.items()}
            shapes += bars(PANELS_LEFT + index * PANEL_WIDTH, top, values)
        top += len(rows) * BAR_PITCH + GROUP_GAP
    caption = "One broker CPU, best window. Longer is better; each workload has its own scale."
    shapes.append(text(PANELS_LEFT, top + 8, caption, "caption"))
    height = top + 22
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">',
            "<style>.title{font-weight:bold;font-size:14px}.caption{fill:#57606a}</style>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def bars(x: int, top: int, values: dict[str, float]) -> list[str]:
    shapes = []
    for index, (broker, value) in enumerate(values.items()):
        y, length = (
            top + index * BAR_PITCH,
            max(1, round(value / max(values.values()) * LONGEST_BAR)),
        )
        label = number(value)
        if broker == CORELOG and KAFKA in values:
            label += f", {times(value, values[KAFKA])} {TITLES[KAFKA]}"
        shapes += [bar(x, y, length, broker), text(x + length + 5, y + 11, label)]
    return shapes


def bar(x: int, y: int, length: int, broker: str) -> str:
    return (
        f'<rect x="{x}" y="{y}" width="{length}" height="{BAR_HEIGHT}" fill="{COLOURS[broker]}"/>'
    )


def text(x: int, y: int, words: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f'<text x="{x}" y="{y}"{attribute}>{words}</text>'
