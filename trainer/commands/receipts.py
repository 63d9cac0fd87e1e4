"""Reads one of Mova Eel's JSON files. A field that is absent, null or malformed is unknown, never guessed."""

import json
from pathlib import Path
from typing import Annotated, Any, cast, get_args

from pydantic import Field, TypeAdapter, ValidationError

from ...ledger.errors import Refusal
from ...ledger.events import OldOutcome, RoundImported
from ...ledger.values import MAX_SEED, Digest, Value
from ...projections.rounds import Evidence, evidence_class

MAX_FILE_BYTES = 2**20
MAX_TEXT_CHARACTERS = 1000

Document = dict[str, Any]

COUNT = TypeAdapter[int](Annotated[int, Field(ge=0, le=MAX_SEED)])
NUMBER = TypeAdapter[float](Annotated[float, Field(allow_inf_nan=False)])
DIGEST = TypeAdapter[str](Digest)
_TEXT = TypeAdapter[str | int](str | int)
# Later than this, Python has no date to show.
_TIME = TypeAdapter[float](Annotated[float, Field(ge=0, le=2**37)])

# Elver's name for a fact, its type, and its names in a summary and in a trainer's receipt.
_FACTS: tuple[tuple[str, TypeAdapter[Any], tuple[str, ...]], ...] = (
    ("round", COUNT, ("round",)),
    ("outcome", _TEXT, ("outcome",)),
    ("reason", _TEXT, ("reason_kind",)),
    ("seed", COUNT, ("experiment.seed",)),
    ("fraction", NUMBER, ("experiment.gp_sample",)),
    ("epochs", COUNT, ("experiment.epochs",)),
    ("rate", NUMBER, ("experiment.lr",)),
    ("reserved_unix", _TIME, ("reserved_unix",)),
    ("wall_seconds", NUMBER, ("wall_seconds",)),
    ("reject_streak", COUNT, ("reject_streak",)),
    ("floor", NUMBER, ("ewt_las_floor",)),
    ("priority_case", _TEXT, ("priority_diagnostic_id",)),
    ("config_sha256", DIGEST, ("config_sha256",)),
    ("generation_sha256", DIGEST, ("trainer_generation", "generation")),
    ("proposed_parent_sha256", DIGEST, ("proposed_parent_weights_sha256",)),
    ("actual_parent_sha256", DIGEST, ("actual_parent_weights_sha256", "old_weights_sha256")),
    ("candidate_sha256", DIGEST, ("candidate_weights_sha256",)),
    ("installed_sha256", DIGEST, ("installed_weights_sha256",)),
)
_NEEDED = {
    "rejected": ("generation_sha256", "actual_parent_sha256", "candidate_sha256"),
    "installed": ("generation_sha256", "actual_parent_sha256", "installed_sha256"),
}
_MEANINGS: dict[Evidence, str] = {
    "no_training": "nothing was trained, so this is no rejection, whatever the streak or the proposed parent",
    "candidate_rejected": "a candidate was trained from the actual parent, and failed a quality gate",
    "installation": "weights were trained from the actual parent, and installed",
}


class Damaged(Refusal):
    """The file was read, and is not one of Mova Eel's."""


class Inspection(Value):
    """What a receipt says, and what that proves. It does not authenticate the file."""

    evidence: Evidence
    meaning: str
    missing: tuple[str, ...]
    """The hashes that the outcome would need as evidence."""
    ignored: tuple[str, ...]
    """The file's fields whose values are malformed."""
    facts: dict[str, str | int | float | None]


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise Damaged(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise Damaged(f"{path} is not valid JSON") from None
    if not isinstance(document, dict):
        raise Damaged(f"{path} is not a JSON object")
    return cast(Document, document)


def _at(document: Document, name: str) -> object:
    table, _, key = name.rpartition(".")
    holder = document.get(table) if table else document
    return cast(Document, holder).get(key) if isinstance(holder, dict) else None


def field(document: Document, name: str, kind: TypeAdapter[Any]) -> Any:
    """None unless the document has a value of this kind."""
    value = _at(document, name)
    if value is None:
        return None
    if isinstance(value, str):
        # JSON can spell half a surrogate pair, which UTF-8 cannot hold.
        value = value.encode(errors="backslashreplace").decode()
    try:
        value = kind.validate_python(value, strict=True)
    except ValidationError:
        return None
    return str(value)[:MAX_TEXT_CHARACTERS] if kind is _TEXT else value


def facts_of(document: Document) -> Document:
    """What is known, under Elver's names."""
    facts: Document = {}
    for fact, kind, names in _FACTS:
        values = (field(document, name, kind) for name in names)
        if (value := next((value for value in values if value is not None), None)) is not None:
            facts[fact] = value
    return facts


def is_ending(outcome: object) -> bool:
    return outcome != "uncertain" and outcome in get_args(OldOutcome)


def inspect(path: Path) -> Inspection:
    """Classify a summary, or a trainer's receipt."""
    document = read_document(path)
    facts = facts_of(document)
    ignored = tuple(
        name
        for _, kind, names in _FACTS
        for name in names
        if _at(document, name) is not None and field(document, name, kind) is None
    )
    outcome = facts.get("outcome", "")
    missing = tuple(name for name in _NEEDED.get(outcome, ()) if name not in facts)
    evidence = (
        evidence_class(RoundImported.model_validate({"round": 0} | facts))
        if is_ending(outcome)
        else "incomplete"
    )
    return Inspection(
        evidence=evidence,
        meaning=_MEANINGS.get(evidence) or _why_incomplete(outcome, missing),
        missing=missing,
        ignored=ignored,
        facts={name: facts.get(name) for name, _, _ in _FACTS},
    )


def _why_incomplete(outcome: str, missing: tuple[str, ...]) -> str:
    if missing:
        return f"it says {outcome}, but lacks the evidence: {', '.join(missing)}"
    if outcome == "failed":
        return "the round failed, possibly after an install; a failure proves nothing about the weights"
    return "it records none of Mova Eel's outcomes, so how the round ended is unknown"
