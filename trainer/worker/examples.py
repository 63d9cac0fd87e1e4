"""Reads a dataset's files, and selects what to train on. This module loads without torch."""

import tempfile
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...recipes.errors import BadData, RecipeError
from ...recipes.leaks import ScoredSets
from ...recipes.parser.reader import TreeReader
from ...recipes.reader import Reader
from ...recipes.selection import Selection
from ...recipes.user_code import describe
from ..files import disk
from .messages import Dataset, Manifest, Ready, Source


@contextmanager
def as_named(source: Source) -> Generator[Path]:
    """A path with the name that the user gave the file, since a reader may go by its suffix."""
    if source.path.name == source.origin.name:
        yield source.path
        return
    with tempfile.TemporaryDirectory(prefix="elver-") as folder:
        (link := Path(folder, source.origin.name)).symlink_to(source.path)
        yield link


def read_file(
    reader: Reader[Any], path: Path, origin: Path | None = None, *, empty: bool = False
) -> list[Any]:
    """Whatever goes wrong is put down to `origin`. A file without examples is refused unless `empty`."""
    origin = origin or path
    try:
        examples = list(reader.read(path))
    except BadData as error:
        raise BadData(origin, error.line, error.problem) from None
    except (RecipeError, MemoryError):
        raise
    except Exception as error:
        raise BadData(origin, None, f"the recipe cannot read it: {describe(error)}") from None
    if not (examples or empty):
        raise BadData(origin, None, "it holds no examples")
    return examples


def read_examples(reader: Reader[Any], source: Source, *, empty: bool = False) -> list[Any]:
    with as_named(source) as path:
        examples = read_file(reader, path, source.origin, empty=empty)
    require_unchanged(source)
    return examples


def require_unchanged(source: Source) -> None:
    if disk.sha256_if_present(source.path) != source.sha256:
        raise BadData(source.origin, None, "it has changed since it was pinned")


# By reader and hash. Other recipes' examples may be large, or be changed by their encoders.
_kept_trees: dict[tuple[TreeReader, str], list[Any]] = {}


def _gold_examples(reader: Reader[Any], source: Source, *, empty: bool = False) -> list[Any]:
    """Most of a change of data is files that were read before."""
    if not isinstance(reader, TreeReader):
        return read_examples(reader, source, empty=empty)
    if trees := _kept_trees.get((reader, source.sha256)):
        require_unchanged(source)
    else:
        trees = _kept_trees[reader, source.sha256] = read_examples(reader, source, empty=empty)
    return trees


def _forget_all_but(sources: Iterable[Source]) -> None:
    hashes = {source.sha256 for source in sources}
    for key in [key for key in _kept_trees if key[1] not in hashes]:
        del _kept_trees[key]


def training_examples(reader: Reader[Any], dataset: Dataset) -> Selection:
    """Each overrides the next: an urgent case, exported gold, the config's training files, and silver."""
    selection = Selection(
        reader, ScoredSets(reader, (read_examples(reader, source) for source in dataset.scored))
    )
    manifest, sources = exported(dataset)
    _forget_all_but((*dataset.train, *sources.values()))
    gold = set[int]()
    for urgent in (True, False):
        overridden = gold.copy()
        for file in manifest.files:
            if file.witnesses is None and file.urgent == urgent:
                examples = _gold_examples(reader, sources[file.name], empty=True)
                gold |= selection.take(examples, overridden, set(file.without), urgent=urgent)
    overridden = gold.union(manifest.withdrawn)
    for source in dataset.train:
        gold |= selection.take(_gold_examples(reader, source), overridden)
    for file in manifest.files:
        if file.witnesses is not None:
            for name in (file.name, *file.witnesses.values()):
                require_unchanged(sources[name])
            parses = {witness: sources[name].path for witness, name in file.witnesses.items()}
            silver = reader.read_silver(sources[file.name].path, parses, dataset.witnesses)
            selection.take(silver.examples, gold, set(file.without))
            selection.silver_refused += len(silver.refusals)
            selection.silver_words_corrected += len(silver.edits)
    if not selection.examples:
        problem = (
            f"nothing is left to train on: {selection.left_out} examples also occur in a scored set, "
            f"{selection.too_long} are too long, and agreement refused {selection.silver_refused}"
        )
        raise BadData(dataset.train[0].origin if dataset.train else "the training data", None, problem)
    return selection


def exported(dataset: Dataset) -> tuple[Manifest, dict[str, Source]]:
    if dataset.export is None:
        return Manifest(files=(), withdrawn=(), hashes={}), {}
    require_unchanged(dataset.export)
    manifest, folder = (
        Manifest.model_validate_json(dataset.export.path.read_bytes()),
        dataset.export.path.parent,
    )
    return manifest, {
        name: Source(path=folder / name, origin=Path(name), sha256=sha256)
        for name, sha256 in manifest.hashes.items()
    }


def summary_of(selection: Selection, batches: int) -> Ready:
    return Ready(
        generation_sha256=selection.generation_sha256,
        examples=len(selection.examples),
        batches=batches,
        left_out=selection.left_out,
        too_long=selection.too_long,
        silver_refused=selection.silver_refused,
        silver_words_corrected=selection.silver_words_corrected,
    )
