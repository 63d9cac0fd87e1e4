"""Parses a CoNLL-U file as a stream, keeping everything that the parser does not predict."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import numpy as np
import torch

from ..corpus import size_batches
from ..errors import RecipeError
from ..scoring import BATCH_FACTOR
from ..spec import Spec, Table
from .conllu import FORM, Sentence, read_sentences
from .features import Lexicon
from .network import Network
from .recipe import ParserRecipe, analyse, encode_forms

CHUNK_LINES = 50_000


def annotate(spec: Spec, weights: Table, path: Path, device: str = "cpu") -> Iterator[str]:
    """The text of each sentence, in the file's order."""
    recipe, blueprint = spec.recipe, spec.blueprint
    if not isinstance(recipe, ParserRecipe):
        raise RecipeError("only the parser recipes can parse; `elver eval` works with any")
    network, lexicon = cast(Network, spec.bind(weights, device)), Lexicon(blueprint["features"])
    for chunk in _chunks(read_sentences(path)):
        items = [encode_forms(lexicon, sentence.column(FORM)) for sentence in chunk]
        units = np.array([len(item) for item in items])
        order = units.argsort(kind="stable")
        analyses: list[list[tuple[str, str, int, str]]] = [[] for _ in chunk]
        for indices in size_batches(units, order[units[order] > 1], BATCH_FACTOR * recipe.batch_units):
            rows, lengths, _ = recipe.collate([items[index] for index in map(int, indices)])
            with torch.inference_mode():
                found = torch.stack(analyse(network, rows.to(device), lengths.to(device)), -1)
            for index, words in zip(indices, cast(list[list[list[int]]], found.tolist()), strict=True):
                analyses[index] = [
                    (blueprint["upos"][upos], blueprint["xpos"][xpos], head, blueprint["relations"][relation])
                    for upos, xpos, head, relation in words[1 : units[index]]
                ]
        yield from map(Sentence.with_analysis, chunk, analyses)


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
