"""Small CoNLL-U files, and scripted runs that read them with the parser's own reader."""

import json

from support.in_process import call, refusal
from support.world import select

TRAIN = ("the cat sleeps", "a dog barks loudly at the postman every morning")
DEV = "birds sing before dawn"


def tree(text, label="dep", id=None, comment=None):
    """Every word hangs on the first, by the relation `label`."""
    lines = [f"# {key} = {value}" for key, value in (("sent_id", id), ("note", comment)) if value]
    for number, form in enumerate(text.split(), 1):
        head, relation = (1, label) if number > 1 else (0, "root")
        lines.append(f"{number}\t{form}\t_\tX\t_\t_\t{head}\t{relation}\t_\t_")
    return "\n".join(lines) + "\n\n"


TREE_RUN = {
    "train": ["train.conllu"],
    "dev": ["dev.conllu"],
    "files": {
        "train.conllu": tree(TRAIN[0], id="cat") + tree(TRAIN[1], id="dog"),
        "dev.conllu": tree(DEV, id="birds"),
    },
}


def write(world, *trees, name="new.conllu"):
    (path := world.root.with_name(name)).write_text("".join(trees))
    return path


def elver(world, command, *arguments):
    return call(*command.split(), world.root, *arguments).stdout


def asked(world, command, *arguments):
    return json.loads(elver(world, command, *arguments, "--json"))


def refused(world, command, *arguments):
    return refusal(*command.split(), world.root, *arguments)


def add(world, *trees, options=()):
    """The counts that are not zero."""
    (added,) = asked(world, "data add", write(world, *trees), *options)
    return {key: count for key, count in added.items() if count and key not in ("name", "number")}


def labels(examples):
    return sorted((" ".join(example.forms), example.relations[-1]) for example in examples)


def trained_on(world):
    """Plays a round. The store's index, and the worker that read the export, must agree on the data."""
    generation = asked(world, "data status")["generation_sha256"]
    (summary,) = world.play(world.state.installed.scores[0] + 1)
    assert summary.generation_sha256 == generation
    return labels(select(world.worker.trainings[-1].dataset).examples)
