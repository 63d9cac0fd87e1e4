"""The command recipe's settings, and its data, whose unit is a file. This module loads without torch."""

import difflib
import glob
import hashlib
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from .errors import BadData, RecipeError
from .reader import Reader

Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$")]
Arguments = Annotated[list[Text], Field(min_length=1)]
FileName = Annotated[str, StringConstraints(pattern=r"^[^/\x00.][^/\x00]*$", max_length=100)]
VariableName = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")]


class CommandOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    command: Arguments = Field(description='the trainer and its arguments, as in ["python3", "train.py"]')
    score_command: Arguments | None = Field(None, description="a list of arguments, like command")
    metric: Word = Field(description='a name for the score, such as "accuracy"')
    higher_is_better: bool = Field(description="true or false")
    tolerance: float = Field(ge=0, description="what one install may lose, from 0, in the metric's units")
    scale: float = Field(1, gt=0, description="a number above 0")
    rate: float = Field(1e-3, gt=0, description="a number above 0")
    fit_epochs: int = Field(10, ge=1, description="a whole number from 1")
    directory: Word = Field(".", description="the folder in which the commands run")
    environment: dict[VariableName, Text] = Field({}, description='a table of texts, as in {NAME = "1"}')
    checkpoint: FileName = Field("checkpoint", description='a plain name, such as "model.json"')
    sources: list[Word] | None = Field(None, description='a list of files or patterns, as in ["src/**/*.c"]')

    @classmethod
    def of(cls, options: Mapping[str, object]) -> "CommandOptions":
        try:
            return cls.model_validate(dict(options))
        except ValidationError as error:
            raise RecipeError(_explain(error, options)) from None

    def source_names(self, root: Path) -> list[str]:
        """The files whose edits are noticed, by their path from `directory`."""
        folder = root / self.directory
        if self.sources is None:
            arguments = (*self.command, *(self.score_command or ()))
            return sorted({name for name in arguments if _is_file(folder / name)})
        return sorted({name for pattern in self.sources for name in _matches(folder, pattern)})


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # an argument may be too long for a name
        return False


def _matches(folder: Path, pattern: str) -> list[str]:
    names = [pattern] if _is_file(folder / pattern) else glob.glob(pattern, root_dir=folder, recursive=True)
    if not (files := [name for name in names if _is_file(folder / name)]):
        raise RecipeError(f"the option sources names {pattern!r}, which matches no file in {folder}")
    return files


def _explain(error: ValidationError, options: Mapping[str, object]) -> str:
    fields, problems = CommandOptions.model_fields, error.errors()
    if unknown := [key for key in options if key not in fields]:
        close = difflib.get_close_matches(unknown[0], fields, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(fields)}"
        return f"the command recipe has no option {unknown[0]!r}; {hint}"
    if missing := [str(problem["loc"][0]) for problem in problems if problem["type"] == "missing"]:
        needs = "; ".join(f"{key} ({fields[key].description})" for key in missing)
        return f"the command recipe needs --option KEY=VALUE for: {needs}"
    key = str(problems[0]["loc"][0])
    if key.endswith("command") and isinstance(text := options[key], str):
        words = [word.strip("\"'") for word in text.strip("[]").replace(",", " ").split()]
        example = shlex.quote(f"{key}={json.dumps(words)}")
        return f"the option {key} is never given to a shell, so it must be a list, as in --option {example}"
    return (
        f"the option {key} = {repr(options[key])[:100]} is not allowed; it must be {fields[key].description}"
    )


class CommandRecipe(Reader[str]):
    """Only the trainer knows the data's format, so to Elver each file is one example, known by its hash."""

    def read(self, path: Path) -> list[str]:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            if not file.tell():
                raise BadData(path, None, "it is empty")
        return [sha256]

    def supervision(self, example: str) -> str:
        return example

    def caption(self, example: str) -> str:
        return f"the whole file, {example[:12]}"
