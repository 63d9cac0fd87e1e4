"""`elver eval` for the command recipe."""

import shutil
import tempfile
from pathlib import Path

from ....recipes.command import CommandOptions
from ....recipes.counts import score
from ...run import Run
from . import files
from .child import Child, Limit
from .scoring import count_file


def evaluate(run: Run, path: Path, device: str) -> dict[str, object]:
    state = run.state()
    options = CommandOptions.of(state.policy.options)
    with tempfile.TemporaryDirectory(prefix="elver-") as folder:
        scratch = Path(folder)
        with path.open("rb") as given:
            # Such as standard input, which the command does not share.
            if not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd")):
                path = files.vacant(scratch, "data", Path(state.policy.dev[0]).name)
                with path.open("wb") as copy:
                    shutil.copyfileobj(given, copy)
        checkpoint = files.lend(run.require_model(state), files.vacant(scratch, "scored", options.checkpoint))
        child = Child(options, run.root, device, scratch, passes_locks=False)
        counts = count_file(child, checkpoint, path, Limit())
    return {
        "metric": options.metric,
        "score": score(counts, options.scale),
        "examples": len(counts),
        "weights_sha256": checkpoint.sha256,
    }
