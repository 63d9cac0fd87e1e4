"""Reads a dataset's files, and selects what to train on. This module loads without torch."""

import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...recipes.errors import BadData, RecipeError
from ...recipes.reader import Reader
from ...recipes.selection import ScoredSets, Selection
from ...recipes.user_code import describe
from .. import disk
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


def read_file(reader: Reader[Any], path: Path, origin: Path | None = None) -> list[Any]:
    """Whatever goes wrong is put down to `origin`."""
    origin = origin or path
    try:
        examples = list(reader.read(path))
    except BadData as error:
        raise BadData(origin, error.line, error.problem) from None
    except (RecipeError, MemoryError):
        raise
    except Exception as error:
        raise BadData(origin, None, f"the recipe cannot read it: {describe(error)}") from None
    if not examples:
        raise BadData(origin, None, "it holds no examples")
    return examples


def read_examples(reader: Reader[Any], source: Source) -> list[Any]:
    with as_named(source) as path:
        examples = read_file(reader, path, source.origin)
    require_unchanged(source)
    return examples


def require_unchanged(source: Source) -> None:
    if disk.sha256_if_present(source.path) != source.sha256:
        raise BadData(source.origin, None, "it has changed since it was pinned")


def training_examples(reader: Reader[Any], dataset: Dataset) -> Selection:
    """Exported gold overrides the config's training files, and both override silver."""
    selection = Selection(
        reader, ScoredSets(reader, (read_examples(reader, source) for source in dataset.scored))
    )
    manifest, sources = exported(dataset)
    gold = set[int]()
    for file in manifest.files:
        if file.witnesses is None:
            examples = read_examples(reader, sources[file.name])
            gold |= selection.take(examples, set(file.without), urgent=file.urgent)
    overridden = gold | set(manifest.withdrawn)
    for source in dataset.train:
        gold |= selection.take(read_examples(reader, source), overridden)
    for file in manifest.files:
        if file.witnesses is not None:
            for name in (file.name, *file.witnesses.values()):
                require_unchanged(sources[name])
            parses = {witness: sources[name].path for witness, name in file.witnesses.items()}
            silver = reader.read_silver(sources[file.name].path, parses, dataset.witnesses)
            selection.take(silver.examples, gold.union(file.without))
            selection.silver_refused += len(silver.refusals)
            selection.silver_words_corrected += len(silver.edits)
    if not selection.examples:
        problem = (
            f"nothing is left to train on: {selection.left_out} examples also occur in a scored set, "
            f"and {selection.too_long} are too long"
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
