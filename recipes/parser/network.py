"""Residual BiLSTM layers, with heads for tags, arcs and relations. Position 0 is the root."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..recipe import Blueprint
from .features import FIRST_KNOWN_ROW, SLOTS

IMPOSSIBLE = -1e4
DISTANCE_BUCKETS = 16


class Scores(NamedTuple):
    upos: Tensor
    xpos: Tensor
    arcs: Tensor
    as_dependent: Tensor
    as_head: Tensor


class BiLstm(nn.Module):
    """Two one-way LSTMs. Packing would also keep padding out, but loses the fast kernel on a CPU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(width, width // 2, batch_first=True)
        self.leftward = nn.LSTM(width, width // 2, batch_first=True)

    def forward(self, words: Tensor, mirror: Tensor) -> Tensor:
        def flip(tensor: Tensor) -> Tensor:
            return tensor.flatten(0, 1).index_select(0, mirror).view(tensor.shape)

        return torch.cat([self.rightward(words)[0], flip(self.leftward(flip(words))[0])], -1)


class Network(nn.Module):
    word_dropout = 0.15
    forget_rates: Tensor
    root_relations: Tensor
    inner_relations: Tensor
    relation_bases: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        embedding, width, arc, relation = (
            blueprint[key] for key in ("embedding", "width", "arc", "relation")
        )
        self.dropout: float = blueprint["dropout"]
        self.tag_sizes = [len(blueprint["upos"]), len(blueprint["xpos"])]
        self.role_sizes = [arc, arc, relation, relation]

        counts = torch.tensor([torch.inf] * FIRST_KNOWN_ROW + blueprint["feature_counts"])
        self.features = nn.Parameter(torch.empty(len(counts), embedding).uniform_(-0.08, 0.08))
        self.project = nn.Linear(2 * embedding, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(blueprint["layers"]))
        self.layers = nn.ModuleList(BiLstm(width) for _ in range(blueprint["layers"]))
        self.tag_norm, self.tags = nn.LayerNorm(width), nn.Linear(width, sum(self.tag_sizes))
        self.role_norm, self.roles = nn.LayerNorm(width), nn.Linear(width, sum(self.role_sizes))
        self.arc = nn.Linear(arc, arc)
        self.distance = nn.Linear(arc, 2 * DISTANCE_BUCKETS + 1)
        self.relation = nn.Linear(3 * relation, len(blueprint["relations"]))
        nn.init.zeros_(self.arc.weight)

        relations: list[str] = blueprint["relations"]
        bases = base_relations(relations)
        constants = {
            "forget_rates": 0.5 / (0.5 + counts),
            "root_relations": torch.tensor([name in blueprint["root_relations"] for name in relations]),
            "inner_relations": torch.tensor([name in blueprint["inner_relations"] for name in relations]),
            "relation_bases": torch.tensor([bases.index(base_relation(name)) for name in relations]),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, rows: Tensor, lengths: Tensor) -> Scores:
        return self._scores(self._words(rows), lengths)

    def _scores(self, words: Tensor, lengths: Tensor) -> Scores:
        sentences, size, _ = words.shape
        positions = torch.arange(size, device=words.device)
        present = positions < lengths[:, None]
        starts = size * torch.arange(sentences, device=words.device)[:, None]
        mirror = (starts + torch.where(present, lengths[:, None] - 1 - positions, positions)).flatten()

        for_tags = words
        for norm, layer in zip(self.norms, self.layers, strict=True):
            for_tags = words  # the last layer is left to syntax
            words = words + 2 * layer(self._drop(norm(words)), mirror)
        upos, xpos = self.tags(self._drop(self.tag_norm(for_tags))).split(self.tag_sizes, -1)
        roles = self._drop(functional.leaky_relu(self.roles(self._drop(self.role_norm(words))), 0.1))
        dependent, head, as_dependent, as_head = roles.split_with_sizes(self.role_sizes, -1)

        # Arc scores are compared across a whole sentence, which half precision is too coarse for.
        with torch.autocast(words.device.type, enabled=False):
            dependent, head = dependent.float(), head.float()
            buckets = _distance_buckets(size, words.device).expand(sentences, -1, -1)
            arcs = self.arc(dependent) @ head.mT / head.shape[-1] ** 0.5
            arcs = arcs + self.distance(dependent).gather(2, buckets)
        impossible = ~present[:, None] | (positions == positions[:, None])
        return Scores(upos, xpos, arcs.masked_fill(impossible, IMPOSSIBLE), as_dependent, as_head)

    def relations(self, scores: Scores, heads: Tensor) -> Tensor:
        """Scores for each word's relation to its head in `heads`."""
        head = scores.as_head.gather(1, heads[..., None].expand_as(scores.as_head))
        return self.relation(torch.cat([scores.as_dependent, head, scores.as_dependent * head], -1))

    def _words(self, rows: Tensor) -> Tensor:
        if self.training:
            # Rare features are often made unknown, as they will be in new text.
            unknown = torch.arange(SLOTS, device=rows.device)
            chance = torch.rand(*rows.shape[:2], 1, device=rows.device)
            rows = torch.where(
                chance < self.forget_rates[rows] + self.word_dropout * (unknown == 0), unknown, rows
            )
        word, rest = functional.embedding(rows, self.features).split_with_sizes([1, SLOTS - 1], 2)
        return self.project(self._drop(torch.cat([4 * word.squeeze(2), 2 * rest.sum(2)], -1)))

    def _drop(self, words: Tensor) -> Tensor:
        """One mask for a whole sentence: on a CPU, a mask for each word costs as much as a layer."""
        if not self.training:
            return words
        keep = torch.rand(words.shape[0], 1, words.shape[2], device=words.device) > self.dropout
        return words * (keep / (1 - self.dropout))


def _distance_buckets(size: int, device: torch.device) -> Tensor:
    """By dependent and head: exact up to eight words away, then ever wider. The root is at no distance."""
    offsets = torch.arange(1 - size, size, device=device)
    distance = offsets.abs()
    far = (8 + 2 * torch.log2(distance.clamp(min=8) / 8)).long().clamp(max=DISTANCE_BUCKETS)
    by_offset = DISTANCE_BUCKETS + offsets.sign() * torch.where(distance < 8, distance, far)
    buckets = by_offset.unfold(0, size, 1).flip(0).contiguous()
    buckets[:, 0] = DISTANCE_BUCKETS
    return buckets


def base_relation(relation: str) -> str:
    return relation.partition(":")[0]


def base_relations(relations: list[str]) -> list[str]:
    return sorted({base_relation(relation) for relation in relations})
