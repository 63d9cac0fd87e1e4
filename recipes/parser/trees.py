"""The best single-rooted tree for a matrix of arc scores, crossing arcs allowed."""

import numpy as np
from numpy.typing import NDArray

Heads = NDArray[np.int64]


def best_trees(scores: NDArray[np.float32], lengths: NDArray[np.int64]) -> Heads:
    """`scores[sentence, dependent, head]`, where position 0 is the root and counts in `lengths`."""
    heads = scores.argmax(-1)
    width: int = scores.shape[1]
    is_word = np.arange(width, dtype=np.int64) < lengths[:, None]
    is_word[:, 0] = False
    heads[~is_word] = 0
    # Each word's best head usually gives a tree already. Pointer doubling finds the exceptions.
    ancestors = heads
    for _ in range(width.bit_length()):
        ancestors = np.take_along_axis(ancestors, ancestors, 1)
    roots: Heads = ((heads == 0) & is_word).sum(1)
    for sentence in np.flatnonzero(ancestors.any(1) | (roots != 1) | (heads.max(1) >= lengths)):
        size = lengths[sentence]
        heads[sentence, :size] = _best_tree(scores[sentence, :size, :size], roots[sentence] > 1)
    return heads


def _best_tree(scores: NDArray[np.float32], many_roots: bool) -> Heads:
    if not many_roots:
        heads = _arborescence(scores.astype(np.float64))
        if np.count_nonzero(heads[1:] == 0) == 1:
            return heads
    # A penalty larger than any tree's worth makes every root but the first too dear.
    penalised = scores.astype(np.float64)
    penalised[:, 0] -= 1 + len(scores) * np.ptp(penalised)
    return _arborescence(penalised)


def _arborescence(scores: NDArray[np.float64]) -> Heads:
    """Chu-Liu-Edmonds in O(n²): follow best heads, and merge each cycle met into one of its nodes."""
    size = len(scores)
    nodes = np.arange(size)
    np.fill_diagonal(scores, -np.inf)
    arcs = np.arange(size * size).reshape(size, size)  # which original arc each cell stands for
    group = nodes.copy()
    entering = [0] * size
    best_heads = scores.argmax(1).tolist()
    merges: list[tuple[list[int], list[int], Heads]] = []
    done = [True] + [False] * (size - 1)
    for start in range(1, size):
        path: list[int] = []
        node = int(group[start])
        while not done[node]:
            if node in path:
                cycle = path[path.index(node) :]
                del path[-len(cycle) :]
                merges.append((cycle, [entering[member] for member in cycle], group.copy()))
                _merge(scores, arcs, group, np.array(cycle))
                best_heads[node] = scores[node].argmax()
            path.append(node)
            head = int(group[best_heads[node]])
            entering[node] = int(arcs[node, head])
            node = head
        for member in path:
            done[member] = True
    for cycle, inner_arcs, group_then in reversed(merges):
        outer_arc = entering[cycle[0]]
        for member, arc in zip(cycle, inner_arcs, strict=True):
            entering[member] = arc
        entering[group_then[outer_arc // size]] = outer_arc
    return np.array(entering) % size


def _merge(scores: NDArray[np.float64], arcs: Heads, group: Heads, cycle: Heads) -> None:
    merged, nodes = cycle[0], np.arange(len(scores))
    # Entering the cycle at a member costs that member its best arc.
    entries = scores[cycle]
    entries -= entries.max(1, keepdims=True)
    scores[merged], arcs[merged] = entries.max(0), arcs[cycle[entries.argmax(0)], nodes]
    exits = cycle[scores[:, cycle].argmax(1)]
    scores[:, merged], arcs[:, merged] = scores[nodes, exits], arcs[nodes, exits]
    scores[:, cycle[1:]] = scores[merged, merged] = -np.inf
    for member in cycle[1:]:
        group[group == member] = merged
