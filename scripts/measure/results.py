"""The saved figures: a JSON file for each section, in which each figure names its run."""

import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

from measure.brokers import KAFKA_SCRIPT
from measure.lab import Lab
from measure.system import ROOT, Failure, Json, run

SIGNIFICANT_DIGITS = 4


class Results:
    def __init__(self, directory: Path, merge: bool) -> None:
        self.directory = directory
        self.merge = merge
        self.sections = {path.stem: read(path) for path in sorted(directory.glob("*.json"))}
        self.touched: set[str] = set()

    def record(self, run: Json, section: str, case: str, broker: str, figures: Json) -> None:
        """Saves at once, so that an interrupted run keeps what it has measured."""
        if section not in self.sections or not (self.merge or section in self.touched):
            self.sections[section] = {"runs": [], "figures": []}
        self.touched.add(section)
        saved = self.sections[section]
        rows = {(row["case"], row["broker"]): row for row in saved["figures"]}
        rounded = {name: rounded_off(value) for name, value in figures.items()}
        rows[case, broker] = {"case": case, "broker": broker, "run": run["began"], **rounded}
        saved["figures"] = list(rows.values())
        runs = {it["began"]: it for it in [*saved["runs"], run]}
        saved["runs"] = [runs[began] for began in sorted({row["run"] for row in rows.values()})]
        (self.directory / f"{section}.json").write_text(one_row_a_line(saved), encoding="utf-8")

    def rows(self, section: str) -> list[Json]:
        return list(self.sections.get(section, {}).get("figures", []))

    def get(self, section: str, case: str, broker: str) -> Json:
        """Empty if that was not measured."""
        matches = (it for it in self.rows(section) if (it["case"], it["broker"]) == (case, broker))
        return next(matches, {})

    def runs(self) -> list[Json]:
        runs = {it["began"]: it for section in self.sections.values() for it in section["runs"]}
        return [runs[began] for began in sorted(runs)]


def read(path: Path) -> Json:
    try:
        saved = json.loads(path.read_bytes())
        return {"runs": list(saved["runs"]), "figures": list(saved["figures"])}
    except (ValueError, KeyError, TypeError):
        raise Failure(f"{path} is not a file of results; move it away") from None


def rounded_off(value: object) -> object:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value


def one_row_a_line(saved: Json) -> str:
    def lines(rows: list[Json]) -> str:
        return ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)

    return "{" + ",\n".join(f'"{name}":[\n{lines(rows)}\n]' for name, rows in saved.items()) + "}\n"


def describe_run(lab: Lab) -> Json:
    with lab.corelog() as broker:
        flags = ["--duration=100ms", "--rate=1000"]
        hardware = lab.bench(broker, "tiny", flags, warm_up_s=0)["hardware"]
    if hardware["file_system"] in ("tmpfs", "ramfs"):
        raise Failure("--data-dir is on a RAM disk, where a flush costs nothing")
    return {
        "began": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S"),
        "corelog": corelog_version(lab.binary),
        "kafka": re.findall(r"KAFKA_VERSION=(\S+)", KAFKA_SCRIPT.read_text())[0],
        "hardware": hardware,
        "windows": lab.plan.windows,
        "window_s": lab.plan.window_s,
        "scale": lab.plan.scale,
    }


def corelog_version(binary: Path) -> str:
    """With the checkout's commit, if there is one."""
    version = run([binary, "--version"]).split()[-1]
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        return version
    git = ["git", "-C", str(ROOT)]
    changed = run([*git, "status", "--porcelain", "--", "src", "Cargo.toml", "Cargo.lock"])
    commit = run([*git, "rev-parse", "--short", "HEAD"]).strip()
    return f"{version} at {commit}{' with changes' if changed else ''}"
