"""What can go wrong with data, weights and training. This module loads without torch."""

from pathlib import Path


class RecipeError(Exception):
    """The message is meant for the user."""


class BadData(RecipeError):
    def __init__(self, path: Path | str, line: int | None, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")
        self.line = line
        self.problem = problem


class BadWeights(RecipeError):
    pass


class Diverged(RecipeError):
    pass
