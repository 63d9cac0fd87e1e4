"""What a worker remembers between jobs, and how it reports a fault."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from elver.recipes.errors import RecipeError
from elver.trainer.worker import jobs, trial
from elver.trainer.worker import messages as msg


@pytest.mark.parametrize("kind", [RecipeError, OSError, ValueError])
def test_any_error_reaches_the_controller_in_one_message(kind):
    def job():
        raise kind(os.fsdecode(b"caf\xe9.csv") + "x" * msg.MAX_MESSAGE_BYTES)

    packed = msg.pack(jobs.outcome(job))
    assert len(packed) < msg.MAX_MESSAGE_BYTES and "caf\\udce9.csv" in msg.unpack(packed).detail


def test_remembered_scores_do_not_outlast_an_upgrade(tmp_path, monkeypatch):
    dev = msg.Source(path=tmp_path, origin=tmp_path, sha256="0" * 64)
    recipe = msg.RecipeName(reference="parser", options={}, sources={})
    dataset = msg.Dataset(recipe=recipe, root=tmp_path, dev=(dev,), heldout=None)

    def score_where_the_code_gives(value):
        scores = trial.Scores(dataset, "cpu", tmp_path / "cache", 1, lambda *_: np.array([[1.0, value]]))
        (found,) = scores.dev_scores(SimpleNamespace(sha256="1" * 64))
        scores.remember()
        return found

    assert [score_where_the_code_gives(value) for value in (1, 2)] == [1, 1]
    (tmp_path / "torch-99.0.dist-info").mkdir()
    monkeypatch.setattr(trial, "_PACKAGES", trial.packages_sha256([tmp_path]))
    assert score_where_the_code_gives(2) == 2


WATCHED = """
import sys
from elver.recipes import finding, user_code
from elver.trainer.worker import server

for reference in sys.argv[1:]:
    user_code.load(reference)
    print(finding.is_watched(reference), *user_code.sources(reference))
"""


def test_remembered_scores_are_not_trusted_once_a_recipe_imports_from_outside_its_folder(tmp_path):
    (folder := tmp_path / "recipes").mkdir()
    for module in (folder / "neighbour.py", tmp_path / "outsider.py"):
        module.touch()
    (folder / "near.py").write_text("import neighbour as recipe")
    (folder / "far.py").write_text(f"import sys; sys.path.append('{tmp_path}'); import outsider as recipe")
    command = [sys.executable, "-P", "-c", WATCHED, f"{folder}/near.py:recipe", f"{folder}/far.py:recipe"]
    near, far = subprocess.check_output(command, text=True).splitlines()
    assert near == "True near.py neighbour.py" and far.startswith("False")
