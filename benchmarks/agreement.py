"""How far agreement lowers the error of a teacher, measured against gold.

The teacher is a treebank's test split with generated errors. The witnesses are Elver parsers with
different seeds, fitted to the training split less any sentence that the test split has too. A word
is wrong if its head or its relation is, subtype included.
"""

import argparse
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path

from plans import SEEDS, Bench

from elver.recipes.parser.conllu import Tree, read_trees, tree_fault
from elver.recipes.parser.reader import TreeReader
from elver.trainer.commands.fit import fit
from elver.trainer.commands.predict import parse
from elver.trainer.run import Run

READER = TreeReader()


def witness(bench: Bench, seed: int, epochs: int) -> Path:
    path = bench.scratch / f"witness{seed}.conllu"
    with Run(bench.new_run(None, seed=seed)) as run:
        fit(run, epochs)
        path.write_text("".join(parse(run, bench.test)), encoding="utf-8")
    return path


def corrupted(tree: Tree, rate: float, relations: Sequence[str], chance: random.Random) -> Tree:
    """Any word but the root may get another head or another relation. The result is still a tree."""
    heads, names = list(tree.heads), list(tree.relations)
    for index, head in enumerate(tree.heads):
        if head == 0 or chance.random() >= rate:
            continue
        others = [other for other in range(1, len(heads) + 1) if other != head]
        chance.shuffle(others)
        possible = (other for other in others if not tree_fault([*heads[:index], other, *heads[index + 1 :]]))
        if chance.random() < 0.5 and (other := next(possible, None)):
            heads[index] = other
        else:
            names[index] = chance.choice([name for name in relations if name != names[index]])
    return tree._replace(heads=heads, relations=names)


def write_teacher(gold: Path, rate: float, path: Path) -> None:
    trees, chance = list(READER.read(gold)), random.Random(0)
    relations = sorted({name for tree in trees for name in tree.relations} - {"root"})
    with path.open("w", encoding="utf-8") as file:
        for sentence, tree in zip(read_trees(gold), trees, strict=True):
            wrong = corrupted(tree, rate, relations, chance)
            analysis = zip(wrong.upos, wrong.xpos, wrong.heads, wrong.relations, strict=True)
            file.write(sentence.with_analysis(list(analysis)))


def wrong_words(trees: Sequence[Tree], gold: dict[str | None, Tree]) -> list[bool]:
    return [
        (tree.heads[index], tree.relations[index])
        != (gold[tree.id].heads[index], gold[tree.id].relations[index])
        for tree in trees
        for index in range(len(tree.forms))
    ]


def share(flags: Sequence[bool]) -> str:
    return f"{sum(flags) / len(flags):.1%}" if flags else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path, help="a folder with *-train, *-dev and *-test.conllu")
    parser.add_argument("--epochs", type=int, default=2, help="the length of each witness's fit")
    parser.add_argument("--rates", type=float, nargs="+", default=[0, 0.1, 0.2, 0.4], help="of corruption")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="elver-bench-") as scratch:
        bench, teacher = Bench(options.treebank, Path(scratch)), Path(scratch, "teacher.conllu")
        gold = {tree.id: tree for tree in READER.read(bench.test)}
        witnesses = {}
        for seed in SEEDS:
            path = witnesses[f"seed{seed}"] = witness(bench, seed, options.epochs)
            print(f"witness {seed}: {share(wrong_words(list(READER.read(path)), gold))} wrong", flush=True)
        print("| Corrupted | Teacher's error | Admitted | Their error before | After | Mended | Spoilt |")
        print("|---" * 7 + "|")
        for rate in options.rates:
            write_teacher(bench.test, rate, teacher)
            taught = {tree.id: tree for tree in READER.read(teacher)}
            admitted = READER.read_silver(teacher, witnesses, list(witnesses)).examples
            before, after = (
                wrong_words([taught[tree.id] for tree in admitted], gold),
                wrong_words(admitted, gold),
            )
            changes = list(zip(before, after, strict=True))
            print(
                f"| {rate:.0%} | {share(wrong_words(list(taught.values()), gold))} "
                f"| {len(admitted):,} of {len(taught):,} | {share(before)} | {share(after)} "
                f"| {changes.count((True, False)):,} | {changes.count((False, True)):,} |"
            )


if __name__ == "__main__":
    main()
