"""Generates larger treebanks, and longer sentences, from a real treebank."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path

Words = list[list[str]]
"""A sentence: the ten columns of each word."""

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
OPEN_CLASSES = {"NOUN", "PROPN", "VERB", "ADJ", "ADV", "NUM"}
# So that the vocabulary grows with the size, as that of real text does.
COMPOUND_SHARE = 0.1


def split_of(treebank: Path, name: str) -> Path:
    (path,) = treebank.resolve().glob(f"*-{name}.conllu")
    return path


def is_word(line: str) -> bool:
    return line.partition("\t")[0].isdigit()


def count_words(path: Path) -> int:
    with path.open(encoding="utf-8") as lines:
        return sum(map(is_word, lines))


def read(path: Path) -> Iterator[Words]:
    """Without comments, ranges and empty nodes."""
    words: Words = []
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            if is_word(line):
                words.append(line.rstrip("\n").split("\t"))
            elif line.isspace() and words:
                yield words
                words = []
    if words:
        yield words


def write(path: Path, sentences: Iterable[Words]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for number, words in enumerate(sentences):
            file.write(f"# sent_id = generated-{path.stem}-{number}\n# text = {_text(words)}\n")
            file.writelines("\t".join([*word[:DEPS], "_", "_\n"]) for word in words)
            file.write("\n")
    return path


def _text(words: Words) -> str:
    return " ".join(word[FORM] for word in words)


def multiplied(path: Path, times: int) -> Iterator[Words]:
    """Distinct sentences with `times` the file's words: its trees, with other words of the same tags."""
    sentences, chance = list(read(path)), random.Random(0)
    forms: dict[tuple[str, str], list[str]] = defaultdict(list)
    for words in sentences:
        for word in words:
            forms[word[UPOS], word[XPOS]].append(word[FORM])

    def varied(word: list[str]) -> list[str]:
        if word[UPOS] not in OPEN_CLASSES:
            return word
        parts = 2 if word[UPOS] in ("NOUN", "PROPN") and chance.random() < COMPOUND_SHARE else 1
        form = "".join(chance.choices(forms[word[UPOS], word[XPOS]], k=parts))
        return [word[ID], form, "_", *word[UPOS:]]

    seen, lacking = set[str](), times * sum(map(len, sentences))
    for words in cycle(sentences):
        if lacking <= 0:
            return
        words = list(map(varied, words))
        if (text := _text(words).casefold()) not in seen:
            seen.add(text)
            lacking -= len(words)
            yield words


def joined(path: Path, length: int) -> Iterator[Words]:
    """Endless sentences of exactly `length` words: the file's in a row, under one root, and full stops."""
    sentences = cycle(words for words in read(path) if len(words) <= length)
    following = next(sentences)
    while True:
        long: Words = []
        root = 0
        while len(long) + len(following) <= length:
            offset = len(long)
            for word in following:
                head = int(word[HEAD]) + offset if word[HEAD] != "0" else root
                relation = "parataxis" if word[HEAD] == "0" and root else word[DEPREL]
                long.append([str(len(long) + 1), *word[FORM:HEAD], str(head), relation, "_", "_"])
            root = next(int(word[ID]) for word in long if word[HEAD] == "0")
            following = next(sentences)
        stop = [".", ".", "PUNCT", ".", "_", str(root), "punct", "_", "_"]
        yield long + [[str(position + 1), *stop] for position in range(len(long), length)]
