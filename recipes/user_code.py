"""Loads what a config names as `FILE.py:NAME` or `package.module:NAME`, and places its errors."""

import hashlib
import importlib
import site
import sys
import sysconfig
import traceback
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from .errors import RecipeError

_LAYERS = ("cli", "ledger", "migrations", "projections", "recipes", "trainer")
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_NOT_THE_USERS = tuple(
    f"{folder}/" for folder in (*_LIBRARIES, *(Path(__file__).parents[1] / layer for layer in _LAYERS))
)


def source_file(reference: str) -> Path | None:
    place = reference.rpartition(":")[0]
    return Path(place) if place.endswith(".py") else None


def located(reference: str, root: Path) -> str:
    """A relative file starts at `root`."""
    file = source_file(reference)
    return f"{root / file}:{reference.rpartition(':')[2]}" if file else reference


def load(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    file = source_file(reference)
    if not (place and name):
        raise RecipeError(f"{reference!r} must name a file and something in it, as in my_model.py:recipe")
    if file and not file.is_file():
        raise RecipeError(f"{file}: there is no such file")
    try:
        module = _run_file(file.resolve()) if file else importlib.import_module(place)
    except RecipeError:
        raise
    except (Exception, SystemExit) as error:
        raise RecipeError(f"{place} cannot be imported: {describe(error)}") from None
    if not hasattr(module, name):
        raise RecipeError(f"{place} defines nothing named {name!r}")
    return getattr(module, name)


def _run_file(file: Path) -> ModuleType:
    # As for a script, its neighbours can be imported. Its own name cannot clash with any module's.
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    # Cached bytecode goes by size and whole seconds, so it can hide an edit.
    sys.dont_write_bytecode = True
    module = ModuleType(f"_elver_user_{hashlib.sha256(bytes(file)).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), module.__dict__)
    return module


def _is_the_users(file: str) -> bool:
    return file.startswith("/") and not file.startswith(_NOT_THE_USERS)


def _imported_files() -> set[Path]:
    """The user's own, less the running program, which may lie in their folder as `.venv/bin/elver` does."""
    modules = [module for module in list(sys.modules.values()) if module is not sys.modules["__main__"]]
    names = (vars(module).get("__file__") for module in modules if module)
    return {Path(name) for name in names if isinstance(name, str) and _is_the_users(name)}


def is_all_in_its_folder(reference: str) -> bool:
    """Whether `sources` covers all of the user's code that has been imported."""
    if not (file := source_file(reference)):
        return False
    return all(path.resolve().is_relative_to(file.resolve().parent) for path in _imported_files())


def sources(reference: str) -> dict[str, str]:
    """The hashes of the file and of what has been imported from its folder, by their path from there."""
    if not (file := source_file(reference)):
        return {}
    folder = file.resolve().parent
    loaded = (path for path in _imported_files() if path.is_relative_to(folder))
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted({file.resolve(), *loaded})
        if path.is_file()
    }


def describe(error: BaseException) -> str:
    """The error, with the last line of the user's own code that led to it."""
    frames = _users_frames(error)
    place = f" ({frames[-1].filename}:{frames[-1].lineno}, in {frames[-1].name})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


@contextmanager
def explained() -> Generator[None]:
    """Turns an error that arose in the user's code into one message."""
    try:
        yield
    except RecipeError:
        raise
    except Exception as error:
        if not _users_frames(error):
            raise
        raise RecipeError(f"the recipe failed: {describe(error)}") from None


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if _is_the_users(frame.filename)]
