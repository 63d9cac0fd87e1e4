"""Decoding gives the best single-rooted tree. `ufal.chu_liu_edmonds` is the oracle."""

import numpy as np
import pytest
from ufal.chu_liu_edmonds import chu_liu_edmonds

from elver.recipes.parser.network import IMPOSSIBLE
from elver.recipes.parser.trees import best_trees


def is_tree(heads):
    for node in range(1, len(heads)):
        for _ in heads:
            node = heads[node]
        if node:
            return False
    return list(heads[1:]).count(0) == 1


def worth(scores, heads):
    return sum(float(scores[word, heads[word]]) for word in range(1, len(heads)))


def best_worth(scores):
    """The oracle allows several roots, so it is asked once for each word as the only one."""
    found = []
    for root in range(1, len(scores)):
        allowed = scores.astype(np.float64)
        allowed[np.arange(len(scores)) != root, 0] = np.nan
        allowed[root, 1:] = np.nan
        found.append(worth(scores, chu_liu_edmonds(allowed)[0]))
    return max(found)


def decode(scores, lengths):
    """Masked as the network masks them."""
    positions = np.arange(scores.shape[1])
    masked = (positions >= lengths[:, None, None]) | (positions == positions[:, None])
    return best_trees(np.where(masked, IMPOSSIBLE, scores).astype(np.float32), lengths)


SCORES = {
    "random": lambda noise: noise,
    "many ties": lambda noise: noise.round(),
    "all equal": lambda noise: noise * 0,
    "every word wants the root": lambda noise: noise + 10 * (np.arange(noise.shape[2]) == 0),
    "no word wants the root": lambda noise: noise - 10 * (np.arange(noise.shape[2]) == 0),
    "cycles within cycles": lambda noise: noise + noise.transpose(0, 2, 1),
    "worse than padding": lambda noise: noise.round(1) * 1e4,
}


@pytest.mark.parametrize("shape", SCORES)
def test_the_tree_is_single_rooted_and_as_good_as_the_oracles(shape):
    random = np.random.default_rng(0)
    lengths = np.array([*[2, 3, 4] * 40, *random.integers(5, 25, 100)])
    scores = SCORES[shape](random.normal(size=(len(lengths), 25, 25)))
    for matrix, size, heads in zip(scores, lengths, decode(scores, lengths), strict=True):
        assert heads.max() < size and is_tree(heads[:size])
        assert worth(matrix, heads[:size]) == pytest.approx(best_worth(matrix[:size, :size]), abs=1e-4)


def test_a_head_is_never_in_the_padding_however_low_the_real_scores():
    scores = np.full((1, 4, 4), 2 * IMPOSSIBLE)
    scores[0, 1, 0] = 0
    scores[0, 1:3, 3] = IMPOSSIBLE
    assert best_trees(scores.astype(np.float32), np.array([3]))[0].tolist() == [0, 0, 1, 0]


def test_crossing_arcs_survive_the_repair_of_a_cycle():
    # A hearing is scheduled on the issue today: hearing -> issue crosses scheduled -> today.
    heads = [0, 2, 4, 4, 0, 7, 7, 2, 4]
    scores = np.zeros((1, 9, 9))
    scores[0, np.arange(9), heads] = 5
    scores[0, 4, 2] = 6
    assert decode(scores, np.array([9]))[0].tolist() == heads


def test_a_long_sentence_whose_cycles_all_nest_needs_no_recursion():
    positions = np.arange(1200)
    scores = -np.abs(positions - positions[:, None] + 0.1)[None]
    scores[:, :, 0] = -2000
    assert is_tree(decode(scores, np.array([1200]))[0].tolist())
