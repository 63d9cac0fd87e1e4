"""Parses a CoNLL-U file as a stream, keeping everything that the parser does not predict."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

from ..errors import RecipeError
from ..spec import Spec, Table
from .conllu import FORM, Sentence, read_sentences
from .recipe import Parse, ParserRecipe

CHUNK_LINES = 20_000
# With more, they would wait for the one process that reads and writes.
MOST_PROCESSES = 8

Forms = list[list[str]]
Analyses = list[list[tuple[str, str, int, str]]]


def annotate(spec: Spec, weights: Table, path: Path, device: str = "cpu") -> Iterator[str]:
    """The text of each sentence, in the file's order."""
    recipe = spec.recipe
    if not isinstance(recipe, ParserRecipe):
        raise RecipeError("only the parser recipes can parse; `elver eval` works with any")
    parse = recipe.predictor(spec.bind(weights, device), spec.blueprint)
    chunks = _chunks(read_sentences(path))
    first = list(islice(chunks, 2))
    # A process for each core keeps all busy, while torch's threads would wait for the Python between kernels.
    processes = min(torch.get_num_threads(), MOST_PROCESSES)
    if device != "cpu" or len(first) < 2 or processes < 2:
        processes = 0
    waiting: deque[list[Sentence]] = deque()

    def forms() -> Iterator[Forms]:
        for chunk in chain(first, chunks):
            waiting.append(chunk)
            yield [sentence.column(FORM) for sentence in chunk]

    # A loader reads only a little ahead, keeps the order, and takes its processes with it when it dies.
    for found in DataLoader(
        _Parsing(parse),
        sampler=forms(),
        batch_size=None,
        collate_fn=_as_it_is,
        num_workers=processes,
        multiprocessing_context="fork" if processes else None,
    ):
        if isinstance(found, RecipeError):
            raise found
        yield from map(Sentence.with_analysis, waiting.popleft(), found)


class _Parsing(Dataset[Analyses | RecipeError]):
    def __init__(self, parse: Parse) -> None:
        self._parse = parse

    def __getitem__(self, index: Forms) -> Analyses | RecipeError:
        """Plain tuples cross between processes much faster, and a raised error would gain a traceback."""
        try:
            return [[word[:] for word in words] for words in self._parse(index)]
        except RecipeError as error:
            return error


def _as_it_is(found: object) -> object:
    return found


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
