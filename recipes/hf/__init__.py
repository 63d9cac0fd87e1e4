"""Recipes on pretrained Hugging Face encoders. They need the `hf` extra."""
