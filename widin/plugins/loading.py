"""From a spec's `file.py:NAME`, `package.module:NAME` or entry point to the object that it names."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from widin.core.errors import InputError, suggest
from widin.core.hashing import digest_of
from widin.plugins import data_files
from widin.plugins.code import Code, forget_imported, installed_roots, is_taken, module_file
from widin.plugins.declarations import Method
from widin.recipe.methods import ENTRY_POINTS


class PluginError(InputError):
    """The fault is in a user's code."""


@dataclass(frozen=True)
class Plugin:
    reference: str
    name: str
    """Its settings are the spec's `plugins.<name>`."""
    module: str
    attribute: str
    code: Code
    folder: Path | None
    """The one that it was found from, unless Python finds it anyway."""

    @property
    def fingerprint(self) -> str:
        return digest_of(self.code.fingerprint, self.module, self.attribute)

    @property
    def file(self) -> Path:
        return self.code.modules[self.module].path

    def needs(self, folder: Path) -> bool:
        """Whether it, or a module that it imports, was found from there."""
        found = (module_file(folder, name) == source.path for name, source in self.code.modules.items())
        return folder == self.folder or any(found)

    def value(self) -> Any:
        if data_files.forget_if_outdated(self.code.fingerprint):
            forget_imported()
        with self.blamed("cannot be imported"):
            names = vars(self.code.imported(self.module))
        if self.attribute not in names:
            public = [name for name in names if not name.startswith("_")]
            raise PluginError(f"{self.file} has no '{self.attribute}'. {suggest(self.attribute, public)}")
        return names[self.attribute]

    @property
    def method(self) -> Method:
        if not isinstance(method := self.value(), Method):
            kind = type(method).__name__
            raise PluginError(
                f"{self.attribute} in {self.file} is a {kind}, and must be a widin.plugins.Method."
            )
        return method

    def settings(self, sections: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Its own section of a spec's `plugins`, with its defaults for the rest. A loss term has none."""
        if not isinstance(self.value(), Method):
            return {}
        try:
            return self.method.settings(**sections.get(self.name, {})).model_dump(mode="json")
        except ValidationError as error:
            fault = error.errors()[0]
            message = f"{fault['msg']}."
            if fault["type"] == "extra_forbidden":
                message = f"Unknown key. {suggest(fault['loc'][0], self.method.settings.model_fields)}"
            raise InputError(message, ".".join(map(str, ("plugins", self.name, *fault["loc"][:1])))) from None

    @contextmanager
    def blamed(self, what: str = "failed") -> Iterator[None]:
        """Errors inside become one message, with the last line of the plug-in's own files that led to them."""
        try:
            with data_files.watched(self.code.fingerprint, self.file.parent):
                yield
        except torch.AcceleratorError:  # The process must end, whoever caused it.
            raise
        except (Exception, SystemExit) as error:
            own = {str(source.path) for source in self.code.modules.values()}
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
            place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else self.file
            cause = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
            raise PluginError(f"The plug-in {self.reference} {what}. {place}: {cause}") from error


def find_plugin(reference: str, folders: Sequence[Path]) -> Plugin:
    """It reads the source, and runs none of it. The folders come before Python's own path."""
    is_entry_point = ":" not in reference
    target = metadata.entry_points(group=ENTRY_POINTS)[reference].value if is_entry_point else reference
    where, _, attribute = (part.strip() for part in target.rpartition(":"))
    if not where or not attribute.isidentifier():
        raise InputError(f"Write '{reference}' as file.py:NAME or as package.module:NAME.")
    folder, root, module, file = _locate(where, [] if is_entry_point else folders)
    try:
        code = Code.read(root, module, file, folders)
    except SyntaxError as error:
        place = f"{error.filename or file}, line {error.lineno or 1}"
        raise PluginError(f"The plug-in {reference} cannot be imported. {place}: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise PluginError(f"The plug-in {reference} cannot be read: {error}") from None
    for top, source in code.modules.items():
        if "." not in top and is_taken(top, source):
            raise InputError(
                f"{source.path} would take the place of Python's module '{top}'. Give it another name."
            )
    name = module.rpartition(".")[2] if attribute == "METHOD" else attribute.lower()
    return Plugin(reference, reference if is_entry_point else name, module, attribute, code, folder)


def _locate(where: str, folders: Sequence[Path]) -> tuple[Path | None, Path, str, Path]:
    """The folder that has it, the root of its imports, its module's name and its file."""
    for folder in folders:
        if where.endswith(".py") and (file := folder / Path(where).expanduser()).is_file():
            return folder, file.parent, file.stem.replace(".", "_"), file
        if found := module_file(folder, where):
            return folder, folder, where, found
    if where == "__main__":
        raise InputError("A plug-in must be in a file of its own, so that the workers can run it.")
    for root in installed_roots(where.partition(".")[0]):
        if found := module_file(root, where):
            return None, root, where, found
    looked = ", ".join(dict.fromkeys(map(str, folders)))
    raise InputError(
        f"Found no '{where}' among the installed packages" + (f", or in {looked}." if looked else ".")
    )
