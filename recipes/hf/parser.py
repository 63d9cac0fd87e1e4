"""The parser on a pretrained encoder. Features, heads, loss and decoding are the built-in parser's."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, PreTrainedModel

from ..errors import BadWeights
from ..parser.network import Network, Scores
from ..parser.reader import Tree
from ..parser.recipe import Item, Parse, ParserRecipe
from ..recipe import Batch, Blueprint
from . import pretrained
from .tuning import FineTuning
from .windows import PADDING, Windows, group_means, read_windows, stacked

SIZES = {"embedding": 64, "width": 256, "layers": 2, "arc": 192, "relation": 96, "dropout": 0.15}
# The top layer of a sentence encoder says little about single words, so lower ones are read too.
DEPTHS_READ = 3
# An address or a code can have hundreds of tokens. Its ends say what it is.
FIRST_TOKENS, LAST_TOKENS = 8, 4
HEADS_FILE, BLUEPRINT_FILE = "parser.safetensors", "parser.json"


class EncodedTree(NamedTuple):
    words: Item
    tokens: Windows
    owners: Windows
    """For each token, its word's position. The special tokens stand for the root."""


class EncoderNetwork(Network):
    """Adds the mean of each word's tokens to what the word's features give."""

    word_dropout = 0.05

    def __init__(self, blueprint: Blueprint, encoder: PreTrainedModel) -> None:
        super().__init__(blueprint)
        self.encoder = encoder
        self.from_encoder = nn.Linear(DEPTHS_READ * encoder.config.hidden_size, blueprint["width"])

    def forward(self, rows: Tensor, lengths: Tensor, *windows: Tensor) -> Scores:
        tokens, owners = windows
        states = read_windows(self.encoder, tokens, output_hidden_states=True).hidden_states
        depths = ((len(states) - 1) * step // DEPTHS_READ for step in range(1, DEPTHS_READ + 1))
        sentences, size, _ = rows.shape
        # The heads cost little beside the encoder, and their LSTMs would underflow under bfloat16.
        with torch.autocast(rows.device.type, enabled=False):
            read = torch.cat([_standardised(states[depth]) for depth in depths], -1).flatten(0, 1)
            means = group_means(read, owners.flatten(), sentences * size + 1)[:-1].view(sentences, size, -1)
            return self._scores(self._words(rows) + self.from_encoder(self._drop(means)), lengths)

    def heads(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("encoder.")}


class EncoderParser(FineTuning[Tree], ParserRecipe):
    name: str = "encoder-parser"
    rate: float = 3e-4
    head_rate: float = 2e-3
    # Its few epochs need less regularisation than training from scratch.
    weight_decay: float = 0.1
    label_smoothing: float = 0
    fit_epochs: int = 7
    batch_units: int = 800
    carry_batch_scale: int = 1

    def design(self, examples: Sequence[Tree]) -> Blueprint:
        return super().design(examples) | SIZES | self._pinned()

    def preconditions(self, parameter: str) -> bool:
        return False

    def build(self, blueprint: Blueprint) -> nn.Module:
        encoder = pretrained.load_model(AutoModel, self._folder(blueprint))
        for name, tensor in encoder.named_parameters():
            # It is not used, and many checkpoints lack it, so it would be random.
            if pretrained.is_pooler(name):
                tensor.requires_grad_(False).zero_()
        network = EncoderNetwork(blueprint, encoder)
        self._set_rates(encoder, network.heads())
        return network

    def encoder(self, blueprint: Blueprint) -> Callable[[Tree], EncodedTree]:
        encode_words, cutter = super().encoder(blueprint), self._cutter(blueprint)

        @lru_cache(maxsize=100_000)
        def tokens_of(form: str) -> list[int]:
            # Byte-level tokenizers know a word by the space before it.
            tokens = cutter.tokens(f" {form}")
            return tokens[:FIRST_TOKENS] + tokens[FIRST_TOKENS:][-LAST_TOKENS:]

        def encode(tree: Tree) -> EncodedTree:
            words = list(map(tokens_of, tree.forms))
            tokens = [token for word in words for token in word]
            owners = [position for position, word in enumerate(words, 1) for _ in word]
            return EncodedTree(encode_words(tree), cutter.windows(tokens), cutter.windows(owners, frame=0))

        return encode

    def encoded_units(self, example: Tree, item: EncodedTree) -> int:
        return max(item.tokens.size, len(item.words))

    def collate(self, items: Sequence[EncodedTree]) -> Batch:
        rows, lengths, targets = super().collate([item.words for item in items])
        tokens, sentences = stacked([item.tokens for item in items])
        owners, size = stacked([item.owners for item in items])[0], rows.shape[1]
        # Words are counted through the batch, and padding belongs to one past the last.
        owners = torch.where(owners == PADDING, len(items) * size, owners + size * sentences[:, None])
        return rows, lengths, tokens, owners, targets

    def export(self, module: nn.Module, blueprint: Blueprint, folder: Path) -> None:
        network = cast(EncoderNetwork, module)
        self._save(network.encoder, blueprint, folder)
        safetensors.torch.save_file(network.heads(), folder / HEADS_FILE)
        portable = {key: value for key, value in blueprint.items() if key != "encoder"}
        (folder / BLUEPRINT_FILE).write_text(json.dumps(portable))


def load_parser(folder: Path | str, device: str = "cpu") -> Parse:
    """The parser that `export` wrote into `folder`. It needs neither the run nor the first encoder."""
    folder = Path(folder).resolve()
    if not all((folder / name).is_file() for name in (BLUEPRINT_FILE, HEADS_FILE)):
        raise BadWeights(f"{folder} is not an exported parser, which has {BLUEPRINT_FILE} and {HEADS_FILE}")
    recipe = EncoderParser(str(folder))
    blueprint = json.loads((folder / BLUEPRINT_FILE).read_text()) | {"encoder": pretrained.pin(str(folder))}
    network = cast(EncoderNetwork, recipe.build(blueprint))
    encoder = network.encoder.state_dict(prefix="encoder.")
    network.load_state_dict(encoder | safetensors.torch.load_file(folder / HEADS_FILE))
    return recipe.predictor(network.to(device).eval(), blueprint)


def _standardised(states: Tensor) -> Tensor:
    return functional.layer_norm(states.float(), states.shape[-1:])
