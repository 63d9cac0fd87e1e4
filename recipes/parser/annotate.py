"""Parses a CoNLL-U file as a stream, keeping everything that the parser does not predict."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import RecipeError
from ..spec import Spec, Table
from .conllu import FORM, Sentence, read_sentences
from .recipe import ParserRecipe

CHUNK_LINES = 50_000


def annotate(spec: Spec, weights: Table, path: Path, device: str = "cpu") -> Iterator[str]:
    """The text of each sentence, in the file's order."""
    recipe = spec.recipe
    if not isinstance(recipe, ParserRecipe):
        raise RecipeError("only the parser recipes can parse; `elver eval` works with any")
    parse = recipe.predictor(spec.bind(weights, device), spec.blueprint)
    for chunk in _chunks(read_sentences(path)):
        yield from map(Sentence.with_analysis, chunk, parse([sentence.column(FORM) for sentence in chunk]))


def _chunks(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    chunk: list[Sentence] = []
    lines = 0
    for sentence in sentences:
        chunk.append(sentence)
        lines += len(sentence.lines)
        if lines >= CHUNK_LINES:
            yield chunk
            chunk, lines = [], 0
    if chunk:
        yield chunk
