"""A LoRA fine-tune with peft: the built-in classifier, with adapters in a frozen encoder.

    pip install peft
    elver init lora --recipe examples/lora.py:LoraClassifier --train train.csv --dev dev.csv
    elver run lora
    elver export lora merged

Elver stores only what is trained, so a round writes the adapters and the head, and not the encoder.
"""

from copy import deepcopy

from peft import LoraConfig, get_peft_model

from elver.recipes.hf.classifier import Classifier

RANK = 8


class LoraClassifier(Classifier):
    name = "lora-classifier"
    rate = 1e-3

    def design(self, examples):
        # In the blueprint, the rank stays with the weights that were trained for it.
        return super().design(examples) | {"rank": RANK}

    def build(self, blueprint):
        model, rank = super().build(blueprint), blueprint["rank"]
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        # peft freezes what it wraps. The head stays outside, and is trained in full.
        setattr(model, model.base_model_prefix, get_peft_model(model.base_model, config))
        return model

    def export(self, module, blueprint, folder):
        # Merging writes into the frozen weights, which other modules share, so it gets a copy.
        model = deepcopy(module)
        setattr(model, model.base_model_prefix, model.base_model.merge_and_unload())
        super().export(model, blueprint, folder)
