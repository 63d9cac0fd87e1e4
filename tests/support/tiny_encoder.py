"""A tiny, randomly initialised encoder with its tokenizer, and generated texts that it can learn."""

import random
import string
from pathlib import Path

WINDOW = 48
TOPICS = {
    "animal": ["cat", "dog", "eel", "owl"],
    "colour": ["red", "blue", "green", "pink"],
    "food": ["rice", "soup", "bread", "plum"],
    "tool": ["saw", "axe", "rake", "drill"],
}
FILLERS = ["the", "a", "my", "is", "was", "here", "there", "now", "and", "very"]


def tiny_encoder(folder: Path, seed=0) -> Path:
    """Its tokenizer knows the generated texts' words, the generated treebank's syllables, and letters."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    pieces = [*string.ascii_lowercase, *string.digits, *syllables]
    words = [*FILLERS, *(word for words in TOPICS.values() for word in words), *string.punctuation]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = dict.fromkeys([*special, *words, *pieces, *(f"##{piece}" for piece in pieces)])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary, model_max_length=WINDOW).save_pretrained(folder)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=WINDOW,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = BertModel(config)
        # As after pretraining, a token's state depends on the words around it, so tests need few steps.
        attention = model.encoder.layer[0].attention
        for layer in (model.embeddings.word_embeddings, attention.self.value, attention.output.dense):
            layer.weight *= 15
    model.save_pretrained(folder)
    return Path(folder)


def generate_texts(count, seed, topics=("animal", "colour", "food")):
    """CSV in which one word of each text gives its label away."""
    chance, rows = random.Random(seed), ["text,label"]
    for number in range(count):
        label = topics[number % len(topics)]
        words = [chance.choice(TOPICS[label]), *chance.choices(FILLERS, k=chance.randint(3, 6))]
        chance.shuffle(words)
        rows.append(f"{' '.join(words)},{label}")
    return "\n".join(rows) + "\n"
