"""The tags and relations in a parser's blueprint: found in trees, and extended by later ones."""

from collections.abc import Sequence
from textwrap import shorten

from ..recipe import Blueprint
from .reader import Tree

Labels = dict[str, list[str]]


def labels_in(trees: Sequence[Tree]) -> Labels:
    arcs = {
        (head == 0, name) for tree in trees for head, name in zip(tree.heads, tree.relations, strict=True)
    }
    return {
        "upos": sorted({tag for tree in trees for tag in tree.upos} - {"_"}),
        "xpos": sorted({tag for tree in trees for tag in tree.xpos} - {"_"}),
        "relations": sorted({name for _, name in arcs}),
        "root_relations": sorted(name for at_root, name in arcs if at_root),
        "inner_relations": sorted(name for at_root, name in arcs if not at_root),
    }


def first_labels(trees: Sequence[Tree]) -> Labels:
    """No list is empty, since the parser must give some answer."""
    found = labels_in(trees)
    inner = found["inner_relations"] or ["dep"]
    return found | {
        "upos": found["upos"] or ["_"],
        "xpos": found["xpos"] or ["_"],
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
    return {kind: blueprint[kind] + new for kind, new in added.items()}, phrases
