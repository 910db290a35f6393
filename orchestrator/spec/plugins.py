"""Loads the plug-ins that a spec names, before it is validated."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.spec.document import Document
from orchestrator.spec.variants import blaming
from widin.core.errors import InputError
from widin.recipe.methods import METHODS, entry_point_names

if TYPE_CHECKING:
    from widin.plugins.loading import Plugin


def load_plugins(document: Document) -> dict[str, "Plugin"]:
    """By their references. `plugin_path` gains their folders, so that the stored spec runs from anywhere."""
    given = document.tree.get("plugin_path") or []
    references = list(_references(document.tree, ""))
    if not references or not isinstance(given, list):  # The schema refuses the latter.
        return {}
    from widin.plugins.code import forget_imported  # These import torch.
    from widin.plugins.loading import PluginError, find_plugin

    folders = [*(Path(str(folder)) for folder in given), *reversed(document.folders), Path.cwd()]
    loaded: dict[str, Plugin] = {}
    for key, reference, _ in references:
        with blaming(key):
            loaded[reference] = loaded.get(reference) or find_plugin(reference, folders)
    forget_imported(keeping=(plugin.code for plugin in loaded.values()))
    methods: dict[str, Plugin] = {}
    for key, reference, is_method in references:
        with blaming(key):
            plugin = loaded[reference]
            if is_method:
                _check_method(plugin, methods.setdefault(plugin.name, plugin))
            elif not callable(plugin.value()):
                raise PluginError(f"{plugin.attribute} in {plugin.file} must be a function.")
    if used := [str(folder) for folder in folders if any(plugin.needs(folder) for plugin in loaded.values())]:
        document.tree["plugin_path"] = list(dict.fromkeys([*given, *used]))
    return loaded


def _check_method(plugin: "Plugin", namesake: "Plugin") -> None:
    if plugin.method and namesake.fingerprint != plugin.fingerprint:
        raise InputError(
            f"{namesake.reference} and {plugin.reference} would share the settings plugins.{plugin.name}. Rename one."
        )


def _references(value: Any, key: str) -> Iterator[tuple[str, str, bool]]:
    """Each key that names a plug-in, the name, and whether it is a method's. Rows and choices count too."""
    if isinstance(value, dict):
        for name, item in value.items():
            if key or name not in ("plugins", "data", "prompts", "published", "origin"):
                yield from _references(item, f"{key}.{name}".removeprefix("."))
    elif isinstance(value, list):
        for item in value:
            yield from _references(item, key)
    elif isinstance(value, str):
        setting = f".{key}".removesuffix(".choice").removesuffix(".grid")
        if ".loss.terms." in setting and setting.endswith(".function"):
            if ":" not in value:
                raise InputError(f"Write '{value}' as file.py:NAME or as package.module:NAME.", key)
            yield key, value, False
        names_a_method = setting.endswith((".method", ".compare.baselines")) and value not in METHODS
        if names_a_method and (":" in value or value in entry_point_names()):
            yield key, value, True
