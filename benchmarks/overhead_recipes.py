"""The models of overhead.py. A data file holds a seed and a count, from which examples are generated."""

import torch
from torch import nn

from elver.recipes import Recipe


class Generated(Recipe):
    metric, higher_is_better, tolerance, batch_units = "accuracy", True, 0.01, 64
    shape: tuple[int, ...]

    def read(self, path):
        seed, count = map(int, path.read_text().split())
        inputs = torch.randn(count, *self.shape, generator=torch.Generator().manual_seed(seed))
        return zip(inputs, (inputs.flatten(1)[:, :8].sum(1) > 0).long().tolist(), strict=True)

    def loss(self, module, batch):
        return nn.functional.cross_entropy(module(batch[0]), batch[1])

    def score(self, module, batch):
        return module(batch[0]).argmax(1) == batch[1]


class ConvNet(Generated):
    shape = (3, 32, 32)

    def build(self, blueprint):
        blocks = [
            nn.Sequential(
                nn.Conv2d(inner, outer, 3, padding=1), nn.BatchNorm2d(outer), nn.ReLU(), nn.MaxPool2d(2)
            )
            for inner, outer in ((3, 32), (32, 64), (64, 128))
        ]
        return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(2048, 2))


class Transformer(Generated):
    shape = (16, 32)

    def build(self, blueprint):
        layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4)]
        return nn.Sequential(nn.Linear(32, 256), *layers, nn.Flatten(), nn.Linear(4096, 2))


class Perceptron(Generated):
    """So small that the cost of each step's bookkeeping shows."""

    shape = (32,)

    def build(self, blueprint):
        return nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
