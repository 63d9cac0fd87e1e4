"""A trainer for Elver's command recipe. It needs only the standard library, and never imports Elver.

The model tells a word's language from its pairs of letters: softmax regression, trained with AdaGrad.
A checkpoint is a folder with `labels.json` and one file of weights for each label.
"""

import json
import math
import random
import sys
import time
from itertools import pairwise
from pathlib import Path


def read_examples(path):
    rows = (line.split("\t") for line in Path(path).read_text().splitlines())
    return [(label, [one + other for one, other in pairwise(f"^{word}")]) for label, word in rows]


def load(folder):
    labels = json.loads(Path(folder, "labels.json").read_text())
    return {
        label: json.loads(Path(folder, f"weights/{n}.json").read_text()) for n, label in enumerate(labels)
    }


def save(model, folder):
    Path(folder, "weights").mkdir(parents=True)
    Path(folder, "labels.json").write_text(json.dumps(list(model)))
    for n, weights in enumerate(model.values()):
        Path(folder, f"weights/{n}.json").write_text(json.dumps(weights))


def logits(model, pairs):
    return {label: sum(weights.get(pair, 0) for pair in pairs) for label, weights in model.items()}


def take_step(model, squares, label, pairs, rate):
    found = logits(model, pairs)
    top = max(found.values())
    log_total = top + math.log(sum(math.exp(logit - top) for logit in found.values()))
    for other, weights in model.items():
        gradient = math.exp(found[other] - log_total) - (other == label)
        for pair in pairs:
            squares[other][pair] = square = squares[other].get(pair, 1e-8) + gradient**2
            weights[pair] = weights.get(pair, 0) - rate * gradient / math.sqrt(square)
    return log_total - found[label]


def start(request):
    labels = {label for path in request["data"] for label, _ in read_examples(path)}
    save({label: {} for label in sorted(labels)}, request["checkpoint"])
    return {}


def train(request):
    if request["state"]:  # go on from the last round, even if its candidate was not installed
        model, squares = json.loads(Path(request["state"]).read_text())
    else:
        model = load(request["parent"])
        squares = {label: {} for label in model}
    examples = [example for path in request["data"] for example in read_examples(path)]
    urgent = [example for path in request["urgent"] for example in read_examples(path)]
    chance, size = random.Random(request["seed"]), math.ceil(request["fraction"] * len(examples))
    stop_at, losses = time.monotonic() + (request["seconds"] or math.inf), []
    for epoch in range(request["epochs"]):
        for label, pairs in urgent + chance.sample(examples, size):
            if losses and time.monotonic() >= stop_at:
                break
            losses.append(take_step(model, squares, label, pairs, request["rate"]))
        print(f"epoch {epoch + 1}: mean loss {sum(losses) / len(losses):.3f}")

    save(model, request["candidate"])
    if request["new_state"]:
        Path(request["new_state"]).write_text(json.dumps([model, squares]))
    return {"loss": sum(losses) / len(losses), "steps": len(losses), "examples": len(losses), "device": "cpu"}


def score(request):
    model, scores = load(request["checkpoint"]), []
    for label, pairs in read_examples(request["data"]):
        found = logits(model, pairs)
        scores.append(100 * (max(found, key=found.get) == label))
    return {"scores": scores}


if __name__ == "__main__":
    request = json.loads(Path(sys.argv[-1]).read_text(encoding="utf-8"))
    result = {"start": start, "train": train, "score": score}[request["task"]](request)
    Path(request["result"]).write_text(json.dumps(result))
