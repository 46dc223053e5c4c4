"""Writes figures, and their verdicts against targets, as Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MISSING = "-"


@dataclass
class Target:
    """A bound on the ratio of one figure to another."""

    what: str
    figure: float | None
    against: float | None
    bound: float
    unit: str = ""
    at_most: bool = False
    # Why the measurement proves nothing, if it does not.
    flaw: str = ""

    def verdict(self) -> str:
        if (value := ratio(self.figure, self.against)) is None:
            return "not measured"
        if value > self.bound if self.at_most else value < self.bound:
            return "**MISSED**"
        return f"not shown: {self.flaw}" if self.flaw else "met"

    def row(self) -> list[str]:
        return [
            self.what,
            f"{number(self.figure, self.unit)} / {number(self.against, self.unit)}",
            times(self.figure, self.against),
            f"{'at most' if self.at_most else 'at least'} {self.bound:g}x",
            self.verdict(),
        ]


def ratio(figure: float | None, against: float | None) -> float | None:
    return figure / against if figure is not None and against else None


def times(figure: float | None, against: float | None) -> str:
    value = ratio(figure, against)
    return MISSING if value is None else f"{three_digits(value)}x"


def number(value: float | None, unit: str = "") -> str:
    """A count gets a prefix, as in 37.4k; a value with a unit does not."""
    if value is None:
        return MISSING
    if unit:
        return f"{three_digits(value)}{'' if unit == '%' else ' '}{unit}"
    for size, prefix in [(1e9, "G"), (1e6, "M"), (1e3, "k")]:
        if value >= 0.9995 * size:
            return three_digits(value / size) + prefix
    return three_digits(value)


def three_digits(value: float) -> str:
    decimals = sum(abs(value) < limit for limit in (99.95, 9.995, 0.9995)) if value else 0
    return f"{value:.{decimals}f}"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join(f"| {' | '.join(it.replace('|', '/') for it in line)} |" for line in lines)
