"""Writes the installed model in a form that needs no Elver. This module loads torch."""

import os
import shutil
import tempfile
from pathlib import Path

from ...ledger.errors import Refusal
from ...recipes.user_code import explained
from ..files import disk
from ..installed import load_installed


def export(run: Path, target: Path) -> str:
    """The folder appears whole, or not at all. Returns the hash of the weights."""
    target = target.resolve()
    if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
        raise Refusal(f"{target} already exists; an export never overwrites")
    if os.path.ismount(target) or target == Path.cwd():
        raise Refusal(f"{target} is in use, and an export would replace it; name a new folder inside it")
    with explained():
        model = load_installed(run)
        disk.ensure_folder(target.parent)
        with tempfile.TemporaryDirectory(prefix=".elver-export-", dir=target.parent) as scratch:
            (folder := Path(scratch, "model")).mkdir()
            if target.exists():  # a private folder stays private
                shutil.copymode(target, folder)
            model.recipe.export(model.module, model.blueprint, folder)
            # safetensors writes files that only their owner can read.
            for file in filter(Path.is_file, folder.rglob("*")):
                file.chmod(folder.stat().st_mode & 0o666)
                disk.sync(file)
            disk.publish(folder, target)
    return model.sha256
