"""UDPipe 1, for `peers.py`: its default tagger and parser, trained for one pass over a sample.

peers_udpipe.py train MODEL TRAIN
peers_udpipe.py parse MODEL TAGGER_OPTIONS PARSER_OPTIONS FILE    prints CoNLL-U
"""

import multiprocessing
import os
import sys
from pathlib import Path

from ufal import udpipe

SENTENCES_IN_A_PART = 200
# The parser is faster on its 1,000 commonest words. From this sample of EWT they cover 72.6% of 150,000
# words, and from all of it 74.0%. The tagger meets more unknown words than it should, which may slow it.
SAMPLE_ONE_IN = 8
# These shorten the training, and change neither the network nor how it parses.
BRIEF_PARSER = "iterations=1;use_gold_tags=1;transition_oracle=static;structured_interval=0;batch_size=200"

_pipeline = None


def _require_success(error: udpipe.ProcessingError) -> None:
    if error.occurred():
        raise RuntimeError(error.message)


def _sentences(path: str) -> list[str]:
    return Path(path).read_text(encoding="utf-8").strip().split("\n\n")


def _joined(sentences: list[str]) -> str:
    return "\n\n".join(sentences) + "\n\n"


def train(model: str, path: str) -> None:
    reader, error = udpipe.InputFormat.newConlluInputFormat(), udpipe.ProcessingError()
    reader.setText(_joined(_sentences(path)[::SAMPLE_ONE_IN]))
    sentences = udpipe.Sentences()
    while reader.nextSentence(sentence := udpipe.Sentence(), error):
        sentences.push_back(sentence)
    _require_success(error)
    options = udpipe.Trainer.NONE, "iterations=1", BRIEF_PARSER
    trained = udpipe.Trainer.train("morphodita_parsito", sentences, udpipe.Sentences(), *options, error)
    _require_success(error)
    Path(model).write_bytes(trained)


def _parse_part(text: str) -> str:
    parsed = _pipeline.process(text, error := udpipe.ProcessingError())
    _require_success(error)
    return parsed


def parse(model: str, tagger: str, parser: str, path: str) -> None:
    """UDPipe has one thread, so each core gets a fork of the loaded model, and takes parts of the file."""
    global _pipeline
    loaded = udpipe.Model.load(model)
    _pipeline = udpipe.Pipeline(loaded, "conllu", tagger, parser, "conllu")
    sentences = _sentences(path)
    parts = (
        _joined(sentences[start : start + SENTENCES_IN_A_PART])
        for start in range(0, len(sentences), SENTENCES_IN_A_PART)
    )
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        sys.stdout.writelines(pool.imap(_parse_part, parts))


if __name__ == "__main__":
    {"train": train, "parse": parse}[sys.argv[1]](*sys.argv[2:])
