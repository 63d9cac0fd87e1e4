"""`make mutants`: removes one safeguard at a time from a copy of the source, and expects a test to fail."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGES = ("cli", "ledger", "migrations", "projections", "recipes", "trainer")


class Mutant(NamedTuple):
    name: str
    file: str
    edits: dict[str, str]
    # Not the state machine, which would spend minutes on shrinking each failure.
    tests: tuple[str, ...] = ("tests/test_simulation.py", "-k", "power_loss")


MUTANTS = (
    Mutant("the staged file's fsync", "trainer/files/install.py", {"disk.sync_tree(staged)": "pass"}),
    Mutant(
        "the model folder's fsync after the rename",
        "trainer/files/install.py",
        {"disk.sync(run.model_path(state).parent)": "pass"},
    ),
    # The log refuses `installed` without an intent, so the mutant logs it too late to be of any use.
    Mutant(
        "the intent event before the rename",
        "trainer/files/install.py",
        {
            "run.append(intent)": "state.but(attempt=state.open_attempt.but(intent=intent))",
            "run.append(ending, ": "run.append(intent, ending, ",
        },
        ("tests/test_kills.py", "-k", "rollback"),
    ),
    Mutant(
        "the parent check before the intent",
        "trainer/files/install.py",
        {"if disk.sha256_if_present(model) != intent.parent_sha256:": "if False:"},
        ("tests/test_rules_gates.py", "-k", "r14"),
    ),
    Mutant(
        "the parent check before the rename",
        "trainer/files/install.py",
        {"model_path(state)) != intent.parent_sha256:": "model_path(state)) == '':"},
        ("tests/test_long_runs.py", "-k", "r14"),
    ),
    Mutant(
        "the floor gate",
        "trainer/gates.py",
        {"if not metric.reaches(gates.floor, trial.after[0]):": "if False:"},
        ("tests/test_simulation.py", "-k", "floor"),
    ),
)


def copy_source(folder):
    """The packages go under `elver/`, where the copy is found ahead of any installed one."""
    ignore = shutil.ignore_patterns("__pycache__")
    for package in PACKAGES:
        shutil.copytree(CHECKOUT / package, folder / "elver" / package, ignore=ignore)
    (folder / "elver" / "__init__.py").touch()
    shutil.copytree(CHECKOUT / "tests", folder / "tests", ignore=ignore)
    shutil.copy(CHECKOUT / "pyproject.toml", folder)


def python(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "300"}
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


def first_failure(folder, *tests):
    """The failing test and its reason, or None if all pass."""
    result = python(folder, "-m", "pytest", "-xq", "--tb=no", "-p", "no:cacheprovider", *tests)
    if result.returncode == 0:
        return None
    if not (failed := re.search(r"^FAILED (\S+)(?: - (.*))?", result.stdout, re.MULTILINE)):
        sys.exit(f"the tests did not run:\n{result.stdout}{result.stderr}")
    return failed[1], failed[2] or ""


def is_caught(folder, mutant):
    path = folder / "elver" / mutant.file
    original = mutated = path.read_text()
    for old, new in mutant.edits.items():
        if original.count(old) != 1:
            print(f"STALE     {mutant.name}: {old!r} is not in {mutant.file} exactly once")
            return False
        mutated = mutated.replace(old, new)
    path.write_text(mutated)
    failure = first_failure(folder, *mutant.tests)
    path.write_text(original)
    if not failure:
        print(f"SURVIVED  {mutant.name}")
        return False
    if first_failure(folder, failure[0]):
        print(f"UNPROVEN  {mutant.name}: {failure[0]} fails without the mutant too")
        return False
    print(f"caught    {mutant.name}\n          by {failure[0]}\n          {failure[1]}", flush=True)
    return True


def main():
    with tempfile.TemporaryDirectory(prefix="elver-mutants-") as name:
        folder = Path(name).resolve()
        copy_source(folder)
        imported = python(folder, "-c", "from elver.trainer.files import install; print(install.__file__)")
        if not Path(imported.stdout.strip()).is_relative_to(folder):
            sys.exit(f"the copy is not what gets imported: {imported.stdout}{imported.stderr}")
        caught = [is_caught(folder, mutant) for mutant in MUTANTS]
    print(f"{sum(caught)} of {len(caught)} mutants caught")
    return 0 if all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())
