"""`elver.toml`: reading it, writing it, and its identity."""

import difflib
import hashlib
import json
import re
import reprlib
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError

from ..ledger.errors import Refusal
from ..ledger.policy import Policy

MAX_CONFIG_BYTES = 1_000_000

Settings = dict[str, Any]

_brief = reprlib.Repr()
_brief.maxstring = 100


@dataclass(frozen=True)
class Config:
    settings: Settings
    """Only what the operator set."""
    policy: Policy

    @property
    def sha256(self) -> str:
        return config_sha256(self.settings)


def config_sha256(settings: Settings) -> str:
    compact = json.dumps(settings, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(compact.encode()).hexdigest()


def read_config(path: Path) -> Config:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise Refusal(f"{path}: larger than the limit of {MAX_CONFIG_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        settings = tomllib.loads(text)
    except OSError as error:
        raise Refusal(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refusal(f"{path}: this is not UTF-8 text; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise Refusal(f"{path}: not valid TOML: {error}") from None
    except (ValueError, RecursionError):
        raise Refusal(f"{path}: a number is too long, or a value is nested too deeply") from None
    try:
        return Config(settings, Policy.model_validate(settings))
    except ValidationError as error:
        key, problem = _first_problem(error)
        found = re.search(rf"^[ \t]*[\[\"']?{re.escape(key)}\b", text, re.MULTILINE)
        line = f":{text.count(chr(10), 0, found.start()) + 1}" if found else ""
        raise Refusal(f"{path}{line}: {problem}") from None


def check_settings(settings: Settings) -> Config:
    try:
        return Config(settings, Policy.model_validate(settings))
    except ValidationError as error:
        raise Refusal(_first_problem(error)[1]) from None


def _first_problem(error: ValidationError) -> tuple[str, str]:
    # A misspelt key also leaves the real one missing; the misspelling is the cause.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    if not first["loc"]:
        problem = first["msg"].removeprefix("Value error, ")
        return problem.split()[0], problem
    key = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key, Policy.model_fields, 1)
        return key, f"there is no setting {_brief.repr(key)}" + (
            f"; did you mean {close[0]!r}?" if close else ""
        )
    meaning = Policy.model_fields[key].description
    if first["type"] == "missing":
        return key, f"the setting {key!r} is missing. {meaning}"
    given = f"{key} = {_brief.repr(first['input'])}"
    if first["type"] == "string_pattern_mismatch":
        return key, f"{given} is not allowed. {meaning}"
    if first["type"] == "list_type":
        return key, f'{given}: it must be a list, as in ["a", "b"]'
    return key, f"{given}: {first['msg'].replace('Input should', 'it must')}"


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML or, since shells eat quotes, a bare word."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise Refusal(f"--set and --option take KEY=VALUE, not {assignment!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return key.strip(), text.strip()


def render(config: Config) -> str:
    """Commented TOML. What the operator did not set is shown commented out, with its default."""
    import tomlkit  # only `init` writes a config

    lines = ["# After editing, run `elver reconfigure`. Relative paths start at this folder."]
    for key, field in Policy.model_fields.items():
        value = config.settings.get(key, getattr(config.policy, key))
        if isinstance(value, dict):  # a section would swallow the settings below it
            table = tomlkit.inline_table()
            table.update(cast(Settings, value))
            value = table
        assignment = f"{key} =" if value is None else tomlkit.dumps({key: value}).strip()
        lines += ["", f"# {field.description}", assignment if key in config.settings else f"# {assignment}"]
    return "\n".join(lines) + "\n"
