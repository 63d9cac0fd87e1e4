"""A plain PyTorch model that tells two spirals apart. Run this file once to generate its data."""

import csv
import math
import random

import torch
from torch import nn

from elver.recipes import Recipe


class Spirals(Recipe):
    metric, higher_is_better, tolerance, scale = "accuracy", True, 1.0, 100
    rate = 1e-2

    def read(self, path):
        with open(path, newline="", encoding="utf-8-sig") as file:
            for x, y, arm in csv.reader(file):
                yield torch.tensor([float(x), float(y)]), int(arm)

    def build(self, blueprint):
        return nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 2))

    def loss(self, module, batch):
        points, arms = batch
        return nn.functional.cross_entropy(module(points), arms)

    def score(self, module, batch):
        points, arms = batch
        return module(points).argmax(1) == arms


recipe = Spirals()

if __name__ == "__main__":
    random.seed(0)
    for name, size in (("train.csv", 4000), ("dev.csv", 1000)):
        with open(name, "w") as file:
            for arm in [0, 1] * (size // 2):
                radius = random.uniform(0.2, 3)
                angle = 3 * radius + math.pi * arm + random.gauss(0, 0.4)
                print(radius * math.cos(angle), radius * math.sin(angle), arm, sep=",", file=file)
