"""What an added file brought, as text."""

from ..trainer.data.adding import Added
from .output import say

REPORT_LINES = 10


def print_added(added: Added) -> None:
    unusual = {
        "silver confirmed": added.confirmed,
        "left to their gold versions": added.kept_gold,
        "left out as leaks (in a dev or held-out set)": added.left_out,
        "left out as too long": added.too_long,
        "refused by agreement": len(added.refusals),
        "words corrected by the witnesses": len(added.edits),
    }
    counts = {"new": added.new, "corrected": added.corrected, "unchanged": added.unchanged}
    counts |= {label: count for label, count in unusual.items() if count}
    kept = f" (added as file {added.number})" if added.number else ""
    say(f"{added.name}: {', '.join(f'{count:,} {label}' for label, count in counts.items())}{kept}")
    for label, lines in (("edited", added.edits), ("refused", added.refusals)):
        for line in lines[:REPORT_LINES]:
            say(f"  {label}: {line}")
        if len(lines) > REPORT_LINES:
            say(f"  and {len(lines) - REPORT_LINES:,} more {label}; --json lists all")
