"""What is trained: the recipe interface, spec and state, and the built-in recipes."""

from .errors import BadData
from .reader import normalised
from .recipe import Batch, Blueprint, Extension, Recipe

__all__ = ["BadData", "Batch", "Blueprint", "Extension", "Recipe", "normalised"]
