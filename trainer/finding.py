"""One line of what `doctor` says."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Literal["ok", "waiting", "problem"]
    detail: str
    advice: str = ""
