"""The parser as a recipe."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ..counts import Counts
from ..errors import BadWeights, RecipeError
from ..prediction import answers
from ..recipe import Batch, Blueprint, Extension, Recipe
from .conllu import MAX_WORDS
from .features import MAX_FEATURES, ROOT_ROW, SLOTS, Lexicon, feature_rows, frequent_features, unknown_row
from .labels import first_labels, label_rows, more_labels, rival_rows
from .network import IMPOSSIBLE, Network, base_relation, base_relations
from .reader import Tree, TreeReader
from .trees import best_trees

Item = NDArray[np.int32]
"""A row for the root and for each word: its feature rows, then its targets."""

IGNORED = -100
TARGETS = 6
UPOS_TARGET, XPOS_TARGET, HEAD_TARGET, RELATION_TARGET, EXACT_RELATION, BASE_RELATION = range(TARGETS)

SIZES = {"embedding": 96, "width": 192, "layers": 3, "arc": 128, "relation": 64, "dropout": 0.15}
# An extension need not prove a gain, so a few new words alone do not bring one.
NEW_FEATURES_SHARE = 0.02
FEWEST_NEW_FEATURES = 200


class Analysis(NamedTuple):
    upos: Tensor
    xpos: Tensor
    heads: Tensor
    relations: Tensor


class Word(NamedTuple):
    upos: str
    xpos: str
    head: int
    """From 1; 0 is the root."""
    relation: str


Parse = Callable[[Sequence[Sequence[str]]], list[list[Word]]]


class ParserRecipe(TreeReader, Recipe[Tree]):
    """A batch is the network's inputs, which start with feature rows and lengths, and then the targets."""

    name: str = "parser"
    metric: str = "LAS"
    higher_is_better: bool = True
    tolerance: float = 0.5
    counted: tuple[str, ...] = ("words", "las", "uas", "las_with_subtypes", "upos", "xpos")
    scale: float = 100
    rate: float = 3e-3
    weight_decay: float = 0.25
    label_smoothing: float = 0.05
    fit_epochs: int = 20
    batch_units: int = 1000
    carry_batch_scale: int = 2
    # cuDNN runs an LSTM in float16 under any autocast, so only float16, with its loss scale, is safe.
    gpu_autocast: torch.dtype | None = torch.float16

    def design(self, examples: Sequence[Tree]) -> Blueprint:
        features = _features_in(examples)
        return (
            SIZES
            | {"features": list(features), "feature_counts": list(features.values())}
            | first_labels(examples)
        )

    def extend(self, blueprint: Blueprint, examples: Sequence[Tree]) -> Extension | None:
        labels, news = more_labels(blueprint, examples)
        known = set(blueprint["features"])
        unknown = [pair for pair in _features_in(examples).items() if pair[0] not in known]
        features = dict(unknown[: max(0, MAX_FEATURES - len(known))])
        if not labels and len(features) < max(NEW_FEATURES_SHARE * len(known), FEWEST_NEW_FEATURES):
            return None
        grown = {
            "features": blueprint["features"] + list(features),
            "feature_counts": blueprint["feature_counts"] + list(features.values()),
        }
        news += [f"{len(features):,} word features"] * bool(features)
        return Extension(blueprint | labels | grown, "; ".join(news))

    def row_names(self, blueprint: Blueprint) -> Mapping[str, Sequence[str]]:
        return label_rows(blueprint) | {"features": feature_rows(blueprint["features"])}

    def first_rows(self, blueprint: Blueprint, tensor: str, row: str) -> Sequence[str] | None:
        return [unknown_row(row)] if tensor == "features" else rival_rows(blueprint, row)

    def preconditions(self, parameter: str) -> bool:
        return parameter != "features"

    def build(self, blueprint: Blueprint) -> nn.Module:
        return Network(blueprint)

    def encoder(self, blueprint: Blueprint) -> Callable[[Tree], Any]:
        lexicon = Lexicon(blueprint["features"])
        upos, xpos, relations, bases = (
            {name: index for index, name in enumerate(names)}
            for names in (
                blueprint["upos"],
                blueprint["xpos"],
                blueprint["relations"],
                base_relations(blueprint["relations"]),
            )
        )

        @cache
        def relation_targets(name: str) -> tuple[int, int, int]:
            exact, base = relations.get(name, IGNORED), base_relation(name)
            # A subtype that the spec lacks is learned as its base, and is still right under LAS.
            return relations.get(name, relations.get(base, IGNORED)), exact, bases.get(base, IGNORED)

        def encode(tree: Tree) -> Item:
            tags = (
                map(known.get, found, repeat(IGNORED))
                for known, found in ((upos, tree.upos), (xpos, tree.xpos))
            )
            values = [*[ROOT_ROW] * SLOTS, *[IGNORED] * TARGETS]
            for rows, firsts, lasts in zip(
                map(lexicon.rows_of, tree.forms),
                zip(*tags, tree.heads, strict=True),
                map(relation_targets, tree.relations),
                strict=True,
            ):
                values += rows + firsts + lasts
            return np.fromiter(values, np.int32, len(values)).reshape(-1, SLOTS + TARGETS)

        return encode

    def collate(self, items: Sequence[Any]) -> Batch:
        lengths = [len(item) for item in items]
        padded = np.zeros((len(items), max(lengths), SLOTS + TARGETS), dtype=np.int64)
        padded[..., SLOTS:] = IGNORED
        for row, item in zip(padded, items, strict=True):
            row[: len(item)] = item
        table = torch.from_numpy(padded)
        return table[..., :SLOTS], torch.tensor(lengths), table[..., SLOTS:]

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        *inputs, targets = batch
        network = cast(Network, module)
        scores = network(*inputs)
        relations = network.relations(scores, targets[..., HEAD_TARGET].clamp(min=0))

        def entropy(logits: Tensor, target: int) -> Tensor:
            return functional.cross_entropy(
                logits.flatten(0, 1),
                targets[..., target].flatten(),
                reduction="sum",
                label_smoothing=self.label_smoothing,
            )

        # torch would smooth towards padding too.
        heads, log_chances = targets[..., HEAD_TARGET], scores.arcs.log_softmax(-1)
        possible = (scores.arcs > IMPOSSIBLE) & (heads != IGNORED)[..., None]
        any_head = -(log_chances * possible).sum(-1) / possible.sum(-1).clamp(min=1)
        right_head = functional.nll_loss(log_chances.flatten(0, 1), heads.flatten(), reduction="sum")
        arcs = right_head + self.label_smoothing / 2 * any_head.sum()
        tags = entropy(scores.upos, UPOS_TARGET) + entropy(scores.xpos, XPOS_TARGET)
        # Divided by a constant, so that a word counts the same in a full batch and in a sparse one.
        return (arcs + entropy(relations, RELATION_TARGET) + tags / 2) / self.batch_units

    def count(self, module: nn.Module, batch: Batch) -> Counts:
        *inputs, targets = batch
        network = cast(Network, module)
        found = analyse(network, *inputs)
        attached = found.heads == targets[..., HEAD_TARGET]
        right = (
            targets[..., HEAD_TARGET] != IGNORED,
            attached & (network.relation_bases[found.relations] == targets[..., BASE_RELATION]),
            attached,
            attached & (found.relations == targets[..., EXACT_RELATION]),
            found.upos == targets[..., UPOS_TARGET],
            found.xpos == targets[..., XPOS_TARGET],
        )
        return torch.stack(right, -1).sum(1).double().cpu().numpy()

    def predictor(self, module: nn.Module, blueprint: Blueprint) -> Parse:
        encode = self.encoder(blueprint)
        upos, xpos, relations = (blueprint[kind] for kind in ("upos", "xpos", "relations"))

        def answer(batch: Batch) -> Iterable[list[Word]]:
            found = torch.stack(analyse(cast(Network, module), *batch[:-1]), -1)
            for words, length in zip(
                cast(list[list[list[int]]], found.tolist()), batch[1].tolist(), strict=True
            ):
                yield [Word(upos[u], xpos[x], head, relations[r]) for u, x, head, r in words[1:length]]

        def parse(sentences: Sequence[Sequence[str]]) -> list[list[Word]]:
            trees = [_unlabelled(forms) for forms in sentences if forms]
            found = iter(answers(self, module, trees, encode, answer))
            return [next(found) if forms else [] for forms in sentences]

        return parse


def _unlabelled(forms: Sequence[str]) -> Tree:
    if isinstance(forms, str):
        raise RecipeError("give a list of sentences, each a list of words")
    if len(forms) > MAX_WORDS:
        raise RecipeError(f"a sentence is longer than the limit of {MAX_WORDS:,} words")
    blank = ["_"] * len(forms)
    return Tree(list(forms), blank, blank, [0] * len(forms), blank)


def analyse(network: Network, rows: Tensor, lengths: Tensor, *more_inputs: Tensor) -> Analysis:
    scores = network(rows, lengths, *more_inputs)
    arcs = scores.arcs.cpu().numpy()
    if not np.isfinite(arcs).all():
        raise BadWeights("the weights give scores that are not finite")
    heads = torch.from_numpy(best_trees(arcs, lengths.cpu().numpy())).to(rows.device)
    allowed = torch.where((heads == 0)[..., None], network.root_relations, network.inner_relations)
    relations = network.relations(scores, heads).masked_fill(~allowed, -torch.inf)
    return Analysis(scores.upos.argmax(-1), scores.xpos.argmax(-1), heads, relations.argmax(-1))


def _features_in(trees: Sequence[Tree]) -> dict[str, int]:
    return dict(frequent_features(form for tree in trees for form in tree.forms))
