"""Writes the page of results: the targets first, then each section's figures, then the runs."""

from collections import Counter

from measure.lab import TITLES
from measure.results import Results
from measure.sections import SECTIONS
from measure.system import Json
from measure.tables import table

INTRODUCTION = """# Results

<!-- Written by scripts/compare from the JSON files beside it. -->

corelog runs on its defaults, so every acknowledged record is on stable storage. *Kafka* runs on its
defaults, which acknowledge from the page cache. *Kafka flushed* has `flush.messages=1`, which is
corelog's promise. Each broker runs alone on one CPU with the load on another, and the CPU time of
all its threads counts.

![Records a second and per CPU-second, for each workload and broker](chart.svg)"""


def render(results: Results) -> str:
    parts = [INTRODUCTION]
    if any(run["scale"] < 1 for run in results.runs()):
        parts.append("**Some figures come from a shortened trial run and mean nothing.**")
    targets = [target for section in SECTIONS.values() for target in section.targets(results)]
    verdicts = Counter(target.verdict().partition(":")[0] for target in targets)
    parts += [
        "## Targets",
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()) + ".",
        table(["what", "figures", "ratio", "target", "verdict"], (it.row() for it in targets)),
    ]
    for name, section in SECTIONS.items():
        if rows := results.rows(name):
            parts += [f"## {section.title}", section.report(results), remarks(rows)]
    parts += ["## Runs", runs(results)]
    return "\n\n".join(filter(None, parts)) + "\n"


def remarks(rows: list[Json]) -> str:
    lines = []
    for row in rows:
        notes = ["**The measurement failed.**"] if row.get("failed") else row.get("notes", [])
        lines += [f"- {row['case']}, {TITLES[row['broker']]}: {note}" for note in notes]
    return "\n".join(lines)


def runs(results: Results) -> str:
    rows = []
    for run in results.runs():
        machine = run["hardware"]
        facts = [
            f"{machine['cpus']} x {machine['cpu_model'] or 'CPU'}",
            f"{machine['memory_bytes'] / 2**30:.0f} GiB",
            machine["kernel"],
            machine["file_system"],
        ]
        method = f"{run['windows']} x {run['window_s']:g} s"
        versions = [run["corelog"], run["kafka"]]
        rows.append([run["began"], *versions, ", ".join(facts), method, yield_of(run, results)])
    return table(["began, UTC", "corelog", "Kafka", "machine", "windows", "figures"], rows)


def yield_of(run: Json, results: Results) -> str:
    """Which of the figures come from this run."""
    if len(results.runs()) == 1:
        return "all"
    parts = []
    for name in SECTIONS:
        for broker, title in TITLES.items():
            rows = [row for row in results.rows(name) if row["broker"] == broker]
            if own := [row["case"] for row in rows if row["run"] == run["began"]]:
                cases = "" if len(own) == len(rows) else f" ({', '.join(own)})"
                parts.append(f"{name} of {title}{cases}")
    return "; ".join(parts)
