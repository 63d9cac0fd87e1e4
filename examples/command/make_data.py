"""Writes train.tsv, dev.tsv and heldout.tsv here: generated words of invented languages."""

import random

LETTERS = "abcdefghijklmnopqrstuvwxyz"
LANGUAGES = ("north", "east", "south", "west")

chance = random.Random(0)
# A language is how much it likes each letter after each other.
habits = {
    language: {before: [chance.random() ** 4 for _ in LETTERS] for before in f"^{LETTERS}"}
    for language in LANGUAGES
}

for name, count in {"train": 6000, "dev": 1000, "heldout": 1000}.items():
    with open(f"{name}.tsv", "w") as file:
        for language in chance.choices(LANGUAGES, k=count):
            word = "^"
            for _ in range(chance.randint(6, 9)):
                word += chance.choices(LETTERS, habits[language][word[-1]])[0]
            print(language, word[1:], sep="\t", file=file)
