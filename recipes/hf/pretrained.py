"""Finds a pretrained model, on the Hub or in a folder, and pins it so that it cannot change unnoticed.

Loading is always from a folder, so once the files are cached nothing here uses the network.
"""

import hashlib
import logging
from collections.abc import Generator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from textwrap import shorten
from typing import Any, NotRequired, TypedDict, cast

import torch
from huggingface_hub import hf_hub_download  # pyright: ignore[reportUnknownVariableType]
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel
from transformers.utils import logging as transformers_logging

from ..errors import RecipeError

LONGEST_WINDOW = 512
# What gives token ids and tensors their meaning. Weights are either stored, or frozen and hashed by the spec.
MEANING_FILES = ("config.json", "tokenizer*.json", "*tokens*.json", "vocab.*", "merges.txt", "*.model")
WEIGHT_FILES = ("model*.safetensors*", "pytorch_model*.bin*")


class Pin(TypedDict):
    name: str
    """As the user gave it."""
    folder: NotRequired[str]
    revision: NotRequired[str]
    files: dict[str, str]
    weights: list[str]
    window: int
    """The tokens that the model reads at once, special ones included."""


def pin(name: str) -> Pin:
    """`name` is a folder, or `REPO` or `REPO@REVISION` on the Hub."""
    folder, revision = _fetched(name)
    with _opening(name):
        config = cast(Any, AutoConfig).from_pretrained(folder, trust_remote_code=False)
    if config.is_encoder_decoder or getattr(config, "pad_token_id", None) is None:
        raise RecipeError(
            f"{name} is a {config.model_type} model; choose an encoder, such as BERT or RoBERTa"
        )
    stated = load_tokenizer(folder).model_max_length
    positions = getattr(config, "max_position_embeddings", LONGEST_WINDOW + 2)
    present = sorted(path.name for path in folder.iterdir() if path.is_file())
    weights = ([file for file in present if fnmatch(file, pattern)] for pattern in WEIGHT_FILES)
    found = Pin(
        name=name,
        files={
            file: _sha256(folder / file)
            for file in present
            if any(fnmatch(file, pattern) for pattern in MEANING_FILES)
        },
        weights=next(filter(None, weights), list[str]()),
        # RoBERTa and its kin cannot use their first two positions.
        window=min(LONGEST_WINDOW, stated if stated <= positions else positions - 2),
    )
    if revision:
        found["revision"] = revision
    else:
        found["folder"] = str(folder)
    return found


def locate(pinned: Pin, name: str) -> Path:
    """The folder of the pinned model. Another `name` than the pin's must lead to a copy of it."""
    if name != pinned["name"]:
        folder = _fetched(name)[0]
    elif "folder" in pinned:
        folder = Path(pinned["folder"])
    else:
        repo, revision = name.partition("@")[0], pinned.get("revision")
        with _opening(name):
            # For a commit's hash, a file that is cached is returned without asking the Hub.
            files = [*pinned["files"], *pinned["weights"]]
            paths = [hf_hub_download(repo, file, revision=revision) for file in files]
        folder = Path(paths[0]).parent
    if not folder.is_dir():
        raise RecipeError(
            f"the encoder's folder {folder} is gone; "
            "restore it, or set the option `encoder` to its new, full path"
        )
    for file, sha256 in pinned["files"].items():
        if not (folder / file).is_file() or _sha256(folder / file) != sha256:
            raise RecipeError(
                f"{folder / file} is not the file that these weights were made with, from {pinned['name']}; "
                "restore that encoder, or start a new run for another"
            )
    return folder


def load_model(kind: Any, folder: Path, **settings: object) -> PreTrainedModel:
    """`kind` is an Auto class. The word embeddings are frozen: they are half of a small encoder."""
    with _opening(folder):
        model, report = kind.from_pretrained(
            folder,
            dtype=torch.float32,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,  # a head for other labels
            output_loading_info=True,
            **settings,
        )
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    absent: list[str] = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
    if lacking := sorted(key for key in absent if key.startswith(prefix) and not is_pooler(key)):
        raise RecipeError(f"the weights in {folder} do not fit its config.json, starting with {lacking[0]}")
    model.get_input_embeddings().requires_grad_(False)
    return model


def load_tokenizer(folder: Path) -> Any:
    """It neither cuts nor pads, whatever its file says."""
    with _opening(folder):
        tokenizer = cast(Any, AutoTokenizer).from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers makes a tokenizer that knows only the special tokens.
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise RecipeError(f"{folder} has no tokenizer.json; save the tokenizer there with save_pretrained")
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def save(model: PreTrainedModel, source: Path, window: int, target: Path) -> None:
    """The model, with the tokenizer from `source`."""
    tokenizer = load_tokenizer(source)
    tokenizer.model_max_length = window
    with _quiet():
        model.save_pretrained(target)
        tokenizer.save_pretrained(target)


def is_pooler(parameter: str) -> bool:
    return "pooler" in parameter.split(".")


def _fetched(name: str) -> tuple[Path, str | None]:
    """The model's folder, and its commit if it is from the Hub."""
    path = Path(name).expanduser()
    if path.exists() or name.startswith((".", "/", "~")):
        if not (path / "config.json").is_file():
            raise RecipeError(
                f"the encoder {name} is not a folder with a config.json, as save_pretrained writes"
            )
        return path.resolve(), None
    repo, _, revision = name.partition("@")
    with _opening(name):
        folder = Path(hf_hub_download(repo, "config.json", revision=revision or None)).parent
        # transformers knows which of the repository's files it needs.
        for kind in (AutoTokenizer, AutoModel):
            cast(Any, kind).from_pretrained(repo, revision=folder.name, trust_remote_code=False)
    return folder, folder.name


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@contextmanager
def _opening(name: object) -> Generator[None]:
    try:
        with _quiet():
            yield
    except MemoryError:
        raise
    except Exception as error:  # these libraries have no common base for their errors
        reason = (
            "it needs code of its own, which Elver never runs"
            if "trust_remote_code" in str(error)
            else shorten(str(error), 300)
        )
        raise RecipeError(f"cannot load the encoder {name}: {reason}") from None


@contextmanager
def _quiet() -> Generator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, ("transformers", "huggingface_hub"))}
    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        if had_bars:
            transformers_logging.enable_progress_bar()
