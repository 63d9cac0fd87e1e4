"""A parser small enough to train inside a test."""

import numpy as np

from elver.recipes.corpus import Corpus
from elver.recipes.finding import find_recipe
from elver.recipes.parser.generated import generate_treebank
from elver.recipes.spec import Spec
from elver.recipes.state import State
from elver.recipes.training import Step, train

RECIPE = find_recipe("parser")
SIZES = {"embedding": 16, "width": 32, "layers": 2, "arc": 16, "relation": 16}


def generated_trees(folder, sentences, seed):
    path = folder / f"generated{seed}.conllu"
    path.write_text(generate_treebank(sentences, seed))
    return list(RECIPE.read(path))


def small_spec(trees, seed=0, **sizes):
    return Spec.seal(RECIPE, RECIPE.design(trees) | SIZES | sizes, seed)


def steps_over(spec, trees, count, rate=1e-2):
    corpus, random = Corpus.encode(spec, trees), np.random.default_rng(0)
    return [Step(corpus.collate(random.choice(len(corpus), 12)), rate) for _ in range(count)]


def briefly_trained(trees):
    spec = small_spec(trees)
    state, _ = train(spec, State.starting_from(spec.initial()), steps_over(spec, trees, 60), seed=0)
    return spec, state.parameters
