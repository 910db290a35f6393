"""One file a method. The table that lists them is in `widin/recipe/methods.py`."""

from importlib import import_module

from widin.methods.base import Method
from widin.methods.plugged import plugged
from widin.recipe.methods import METHODS
from widin.recipe.sections import Recipe


def built_in(name: str) -> Method:
    method: Method = import_module(f"widin.methods.{name}").METHOD
    return method


def method_of(recipe: Recipe) -> Method:
    return built_in(recipe.method) if recipe.method in METHODS else plugged(recipe.loaded[recipe.method])
