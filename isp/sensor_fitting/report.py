"""The text that says what a fit measured, and what its files could not determine."""

from collections.abc import Iterable
from dataclasses import dataclass, field

MAX_LISTED_COUNT = 6


@dataclass
class Report:
    """One sentence or more for each measured property, and for each assumed one."""

    measured: list[str] = field(default_factory=list)
    undetermined: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        sections = {"Measured:": self.measured, "Not determined by the files:": self.undetermined}
        return "\n".join(
            "\n".join([title, *(f"- {line}" for line in lines)])
            for title, lines in sections.items()
        )


def format_list(items: Iterable[object]) -> str:
    """Join the first items with commas, and count the rest.

    >>> format_list(range(8))
    '0, 1, 2, 3, 4, 5 and 2 more'
    """
    texts = [f"{item:.6g}" if isinstance(item, float) else str(item) for item in items]
    omitted_count = len(texts) - MAX_LISTED_COUNT
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(texts[:MAX_LISTED_COUNT]) + suffix
