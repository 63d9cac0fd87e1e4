"""The first recipe in the manual, followed to the letter in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.real import QUICK, elver_json

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text()


def test_the_manuals_first_recipe_improves_its_model_and_loads(tmp_path):
    (recipe, use), (commands,) = (
        re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL) for kind in ("python", "sh")
    )
    (tmp_path / "my_model.py").write_text(recipe)
    settings = " ".join(f"--set {key}={str(value).lower()}" for key, value in QUICK.items())
    commands = re.sub(r"elver init .*", rf"\g<0> --device cpu --set lease_dir=leases {settings}", commands)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command in (["sh", "-ec", commands], [sys.executable, "-c", use]):
        subprocess.run(command, cwd=tmp_path, env=os.environ | path, check=True, timeout=280)
    rounds = elver_json("rounds", tmp_path / "runs" / "product")
    assert rounds[0]["outcome"] == "installed" and rounds[-1]["score_after"] < rounds[0]["score_before"]
