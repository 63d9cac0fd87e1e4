"""A text classifier: a pretrained encoder under the head that transformers gives it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from ..counts import Counts
from ..errors import BadWeights, RecipeError
from ..prediction import answers
from ..recipe import Batch, Blueprint, Extension
from . import pretrained
from .texts import Text, TextReader, text_fault
from .tuning import DEFAULT_ENCODER, FineTuning
from .windows import Windows, group_means, read_windows, stacked

Item = tuple[Windows, int]

UNKNOWN = -100
MAX_LABELS = 10_000
LABEL_SMOOTHING = 0.05
SHORT_TEXT_TOKENS = 32


class Prediction(NamedTuple):
    label: str
    probability: float


class Classifier(TextReader, FineTuning[Text]):
    name: str = "classifier"
    metric: str = "accuracy"
    higher_is_better: bool = True
    tolerance: float = 0.5
    counted: tuple[str, ...] = ("examples", "accuracy", "unknown_labels")
    scale: float = 100
    rate: float = 2e-4
    head_rate: float = 6e-3
    weight_decay: float = 0.01
    fit_epochs: int = 4
    batch_units: int = 512

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        text_column: str | None = None,
        label_column: str | None = None,
        id_column: str | None = None,
        rate: float | None = None,
        batch_tokens: int | None = None,
        precision: str = "auto",
    ) -> None:
        TextReader.__init__(self, text_column, label_column, id_column)
        FineTuning.__init__(self, encoder, rate, batch_tokens, precision)

    def design(self, examples: Sequence[Text]) -> Blueprint:
        labels = _with_labels_of(examples, [])
        if len(labels) < 2:
            raise RecipeError(f"every training text has the label {labels[0]!r}; a classifier needs two")
        return {"labels": labels} | self._pinned()

    def extend(self, blueprint: Blueprint, examples: Sequence[Text]) -> Extension | None:
        labels = _with_labels_of(examples, blueprint["labels"])
        if new := labels[len(blueprint["labels"]) :]:
            return Extension(blueprint | {"labels": labels}, shorten(f"labels {', '.join(new)}", 400))
        return None

    def row_names(self, blueprint: Blueprint) -> Mapping[str, Sequence[str]]:
        return dict.fromkeys(self._head, cast(list[str], blueprint["labels"]))

    def build(self, blueprint: Blueprint) -> nn.Module:
        labels: list[str] = blueprint["labels"]
        model = pretrained.load_model(
            AutoModelForSequenceClassification,
            self._folder(blueprint),
            id2label=dict(enumerate(labels)),
            label2id={label: index for index, label in enumerate(labels)},
            problem_type="single_label_classification",
        )
        self._set_rates(model, _reset_head(model))
        return model

    def encoder(self, blueprint: Blueprint) -> Callable[[Text], Item]:
        cutter, labels = self._cutter(blueprint), {name: at for at, name in enumerate(blueprint["labels"])}
        return lambda example: (
            cutter.windows(cutter.tokens(example.text)),
            labels.get(example.label, UNKNOWN),
        )

    def encoded_units(self, example: Text, item: Item) -> int:
        """A long text counts for less than its tokens, or it would be alone in its batch."""
        tokens = item[0].size
        return min(tokens, math.isqrt(SHORT_TEXT_TOKENS * tokens))

    def collate(self, items: Sequence[Item]) -> Batch:
        return *stacked([windows for windows, _ in items]), torch.tensor([label for _, label in items])

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        total = functional.cross_entropy(
            _logits(module, batch), batch[-1], reduction="sum", label_smoothing=LABEL_SMOOTHING
        )
        # Divided by a constant, so that a text counts the same among many short ones and among few long ones.
        return total * SHORT_TEXT_TOKENS / 2 / self.batch_units

    def count(self, module: nn.Module, batch: Batch) -> Counts:
        labels, found = batch[-1], _probabilities(module, batch).argmax(1)
        columns = (torch.ones_like(labels), found == labels, labels == UNKNOWN)
        return torch.stack(columns, 1).double().cpu().numpy()

    def predictor(
        self, module: nn.Module, blueprint: Blueprint
    ) -> Callable[[Sequence[str]], list[Prediction]]:
        encode, labels = self.encoder(blueprint), blueprint["labels"]

        def answer(batch: Batch) -> Iterable[Prediction]:
            for chance, index in zip(*_probabilities(module, batch).cpu().max(1), strict=True):
                yield Prediction(labels[int(index)], float(chance))

        def predict(texts: Sequence[str]) -> list[Prediction]:
            if isinstance(texts, str):
                raise RecipeError("give a list of texts, even for one")
            if fault := next(filter(None, map(text_fault, texts)), None):
                raise RecipeError(fault)
            return answers(self, module, [Text(text.strip(), "") for text in texts], encode, answer)

        return predict

    def export(self, module: nn.Module, blueprint: Blueprint, folder: Path) -> None:
        self._save(cast(PreTrainedModel, module), blueprint, folder)


def _logits(module: nn.Module, batch: Batch) -> Tensor:
    tokens, texts, labels = batch
    return group_means(read_windows(cast(PreTrainedModel, module), tokens).logits.float(), texts, len(labels))


def _probabilities(module: nn.Module, batch: Batch) -> Tensor:
    logits = _logits(module, batch)
    if not logits.isfinite().all():
        raise BadWeights("the weights give scores that are not finite")
    return logits.softmax(1)


def _with_labels_of(examples: Sequence[Text], known: list[str]) -> list[str]:
    labels = known + sorted({example.label for example in examples}.difference(known))
    if len(labels) > MAX_LABELS:
        raise RecipeError(
            f"the training data has {len(labels):,} labels, and the limit is {MAX_LABELS:,}; "
            "is `label_column` the right column?"
        )
    return labels


def _reset_head(model: PreTrainedModel) -> list[str]:
    """Returns the output layer's parameters.

    That layer starts at zero and those before it at identity, so no noise from the head spoils the encoder.
    """
    inner = set(model.base_model.modules())
    *hidden, (output_name, output) = (
        (name, layer)
        for name, layer in cast(Iterable[tuple[str, nn.Module]], model.named_modules())
        if isinstance(layer, nn.Linear) and (layer not in inner or pretrained.is_pooler(name))
    )
    for layer in (*(layer for _, layer in hidden), output):
        for tensor in layer.parameters():
            nn.init.zeros_(tensor)
        if layer is not output:
            nn.init.eye_(layer.weight)
    return [name for name, _ in output.named_parameters(output_name)]
