"""A generated treebank of an invented language, for the demo and the tests.

Which word a prepositional phrase attaches to depends on its noun, so there is a long tail to learn.
"""

import random
from dataclasses import dataclass, field

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_LEXICON_SIZES = {"NOUN": 900, "VERB": 250, "ADJ": 150, "ADV": 40, "DET": 4, "ADP": 8, "PRON": 6, "CCONJ": 2}


@dataclass(eq=False)
class _Word:
    upos: str
    rank: int
    relation: str
    before: list["_Word"] = field(default_factory=list["_Word"])
    after: list["_Word"] = field(default_factory=list["_Word"])

    def in_order(self, head: "_Word | None") -> list[tuple["_Word", "_Word | None"]]:
        left, right = (
            [pair for word in side for pair in word.in_order(self)] for side in (self.before, self.after)
        )
        return [*left, (self, head), *right]


class _Grammar:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _word(self, upos: str, relation: str) -> _Word:
        # Ranks fall off as in real text.
        return _Word(upos, int((_LEXICON_SIZES[upos] + 1) ** self._random.random()) - 1, relation)

    def _noun_phrase(self, relation: str) -> _Word:
        noun = self._word("NOUN", relation)
        for upos, modifier, probability in (
            ("DET", "det", 0.5),
            ("ADJ", "amod", 0.35),
            ("NOUN", "compound", 0.2),
        ):
            if self._chance(probability):
                noun.before.append(self._word(upos, modifier))
        return noun

    def clause(self, relation: str) -> _Word:
        verb = self._word("VERB", relation)
        verb.before.append(self._word("PRON", "nsubj") if self._chance(0.3) else self._noun_phrase("nsubj"))
        if self._chance(0.25):
            verb.before.append(self._word("ADV", "advmod"))
        verb.after.append(last_noun := self._noun_phrase("obj" if verb.rank % 4 else "xcomp"))
        while self._chance(0.5):
            phrase = self._noun_phrase("obl")
            phrase.before.insert(0, self._word("ADP", "case"))
            if phrase.rank % 2:
                phrase.relation = "nmod"
            (last_noun if phrase.rank % 2 else verb).after.append(phrase)
            last_noun = phrase
        if self._chance(0.2):
            verb.after.append(other := self.clause("conj"))
            other.before.insert(0, self._word("CCONJ", "cc"))
        return verb


def generate_treebank(sentences: int, seed: int) -> str:
    """CoNLL-U text. Every seed draws from the same language."""
    spelling = random.Random(0)
    forms = {
        upos: ["".join(spelling.choices(_SYLLABLES, k=2 if size < 10 else 3)) for _ in range(size)]
        for upos, size in _LEXICON_SIZES.items()
    }
    grammar, lines = _Grammar(seed), list[str]()
    for number in range(1, sentences + 1):
        pairs = grammar.clause("root").in_order(None)
        ids: dict[_Word | None, int] = {None: 0} | {word: index for index, (word, _) in enumerate(pairs, 1)}
        lines.append(f"# sent_id = generated-{seed}-{number}")
        lines.append("# text = " + " ".join(forms[word.upos][word.rank] for word, _ in pairs))
        for word, head in pairs:
            form, xpos = forms[word.upos][word.rank], word.upos.lower()
            lines.append(
                f"{ids[word]}\t{form}\t_\t{word.upos}\t{xpos}\t_\t{ids[head]}\t{word.relation}\t_\t_"
            )
        lines.append("")
    return "\n".join(lines) + "\n"
