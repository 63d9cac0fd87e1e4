"""The tags and relations in a parser's blueprint: found in trees, and extended by later ones."""

from collections.abc import Sequence
from itertools import chain, compress
from textwrap import shorten

from ..recipe import Blueprint
from .conllu import Tree

Labels = dict[str, list[str]]

NO_TAG = "_"


def labels_in(trees: Sequence[Tree]) -> Labels:
    root = {tree.relations[tree.heads.index(0)] for tree in trees}
    inner = set(chain.from_iterable(compress(tree.relations, tree.heads) for tree in trees))
    return {
        "upos": sorted(set(chain.from_iterable(tree.upos for tree in trees)) - {NO_TAG}),
        "xpos": sorted(set(chain.from_iterable(tree.xpos for tree in trees)) - {NO_TAG}),
        "relations": sorted(root | inner),
        "root_relations": sorted(root),
        "inner_relations": sorted(inner),
    }


def first_labels(trees: Sequence[Tree]) -> Labels:
    """No list is empty, since the parser must give some answer."""
    found = labels_in(trees)
    inner = found["inner_relations"] or ["dep"]
    return found | {
        "upos": found["upos"] or [NO_TAG],
        "xpos": found["xpos"] or [NO_TAG],
        "relations": sorted({*inner, *found["relations"]}),
        "inner_relations": inner,
    }


def more_labels(blueprint: Blueprint, trees: Sequence[Tree]) -> tuple[Labels, list[str]]:
    """The lists that grow, and a phrase for each."""
    added = {
        kind: new
        for kind, labels in labels_in(trees).items()
        if (new := sorted(set(labels) - set(blueprint[kind])))
    }
    phrases = [
        shorten(f"{kind.replace('_', ' ')} {', '.join(new)}", 200)
        for kind, new in added.items()
        if kind != "inner_relations" or new != added.get("relations")
    ]
    # Left beside real tags, the placeholder would be learned as one from sentences that have none.
    kept: Labels = {kind: [label for label in blueprint[kind] if label != NO_TAG] for kind in added}
    return {kind: kept[kind] + new for kind, new in added.items()}, phrases


def label_rows(blueprint: Blueprint) -> dict[str, Sequence[str]]:
    """A name for each row of the layers that score labels."""
    tags, relations = _rows(blueprint, "upos") + _rows(blueprint, "xpos"), _rows(blueprint, "relations")
    return {"tags.weight": tags, "tags.bias": tags, "relation.weight": relations, "relation.bias": relations}


def rival_rows(blueprint: Blueprint, row: str) -> list[str]:
    """The labels that a new one competes with."""
    kind = row.partition(" ")[0]
    if kind == "relations":
        return [f"{kind} {label}" for label in blueprint["inner_relations"]]
    return _rows(blueprint, kind)


def _rows(blueprint: Blueprint, kind: str) -> list[str]:
    return [f"{kind} {label}" for label in blueprint[kind]]
