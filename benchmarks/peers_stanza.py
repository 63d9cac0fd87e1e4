"""Stanza's dependency parser, for `peers.py`: its default network and batches, without pretrained vectors.

peers_stanza.py train MODEL TRAIN STEPS    prints words and seconds, as JSON
peers_stanza.py parse MODEL REPORT FILE    prints CoNLL-U; REPORT gets the seconds spent decoding trees
"""

import json
import sys
import time
from pathlib import Path

# Stanza loads it wherever it is installed, which takes seconds, and this network does not use it.
sys.modules["transformers"] = None

from stanza.models import parser  # noqa: E402
from stanza.models.common import doc, utils  # noqa: E402
from stanza.models.depparse import model as network  # noqa: E402
from stanza.models.depparse.data import DataLoader  # noqa: E402
from stanza.models.depparse.trainer import GraphTrainer, Trainer  # noqa: E402
from stanza.models.depparse.utils import predict_dataset  # noqa: E402
from stanza.utils.conll import CoNLL  # noqa: E402

# Places in a batch.
WORDS, SENTENCE_LENGTHS = 0, 13


def train(model: str, path: str, steps: str) -> None:
    """Only the optimizer steps are timed, and not the making of batches."""
    settings = parser.parse_args(["--no_pretrain", "--cpu", "--lang=en", "--shorthand=en_ewt"])
    settings["word_cutoff"] = utils.update_word_cutoff(None, settings["word_cutoff"])
    utils.set_random_seed(settings["seed"])
    loader = DataLoader(CoNLL.conll2doc(input_file=path), settings["batch_size"], settings, None)
    trainer = GraphTrainer(args=settings, vocab=loader.vocab, pretrain=None, device="cpu")
    # A batch has sentences of like length, and its cost depends on that, so the sample spans the lengths.
    batches, count = sorted(loader, key=lambda batch: batch[WORDS].shape[1]), int(steps)
    sample = [batches[int((step + 0.5) * len(batches) / count)] for step in range(count)]
    trainer.update(batches[len(batches) // 2])  # to warm up
    began = time.perf_counter()
    for batch in sample:
        trainer.update(batch)
    seconds = time.perf_counter() - began
    trainer.save(model)
    words = sum(length - 1 for batch in sample for length in batch[SENTENCE_LENGTHS])  # less the root
    print(json.dumps({"words": words, "seconds": seconds}))


def parse(model: str, report: str, path: str) -> None:
    """As Stanza's own `parser.py --mode predict`, less its checks of the result."""
    decode, decoding_seconds = network.chuliu_edmonds_one_root, []

    def timed_decode(scores):
        began = time.perf_counter()
        tree = decode(scores)
        decoding_seconds.append(time.perf_counter() - began)
        return tree

    network.chuliu_edmonds_one_root = timed_decode
    trainer = Trainer.load(model, pretrain=None, device="cpu")
    document, settings = CoNLL.conll2doc(input_file=path), trainer.args
    loader = DataLoader(
        document,
        settings["batch_size"],
        settings,
        None,
        trainer.vocab,
        evaluation=True,
        sort_during_eval=True,
    )
    document.set([doc.HEAD, doc.DEPREL], [word for tree in predict_dataset(trainer, loader) for word in tree])
    CoNLL.write_doc2conll(document, sys.stdout)
    Path(report).write_text(str(sum(decoding_seconds)))


if __name__ == "__main__":
    {"train": train, "parse": parse}[sys.argv[1]](*sys.argv[2:])
