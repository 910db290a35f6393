"""A plug-in's source as text. It travels with the work, so workers run what the driver read, and need no files."""

import ast
import importlib.util
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Self

from widin.core.hashing import digest_of

NEVER_COPIED = sys.stdlib_module_names | {"widin", "orchestrator"}


@dataclass(frozen=True)
class Source:
    path: Path
    text: str

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"


@dataclass(frozen=True)
class Code:
    modules: Mapping[str, Source]
    """By their dotted names."""

    @classmethod
    def read(cls, root: Path, module: str, file: Path, folders: Sequence[Path]) -> Self:
        """The module, and all that it imports from `root` or the folders. An installed one brings only its package."""
        installed = root.name in ("site-packages", "dist-packages")
        modules: dict[str, Source] = {}
        wanted = [(module, root, file)]
        while wanted:
            name, home, path = wanted.pop()
            if name in modules:
                continue
            text = importlib.util.decode_source(path.read_bytes()) if path.exists() else ""
            modules[name] = source = Source(path, text)
            for other in _imported_by(name, source):
                top = other.partition(".")[0]
                if top == name.partition(".")[0]:
                    homes = [home]
                else:
                    homes = [] if installed or top in NEVER_COPIED else [root, *folders]
                wanted += [(other, base, found) for base in homes if (found := module_file(base, other))][:1]
            if parent := name.rpartition(".")[0]:  # A package may lack this file.
                wanted.append((parent, home, home.joinpath(*parent.split("."), "__init__.py")))
        return cls(modules)

    @cached_property
    def fingerprint(self) -> str:
        return digest_of(sorted((name, source.text) for name, source in self.modules.items()))

    def imported(self, module: str) -> ModuleType:
        with _IMPORTING:
            _FINDER.serve(self.modules)
            return importlib.import_module(module)


def module_file(root: Path, module: str) -> Path | None:
    *parents, last = module.split(".")
    files = (root.joinpath(*parents, last, "__init__.py"), root.joinpath(*parents, f"{last}.py"))
    return next((file for file in files if file.is_file()), None)


def forget_imported(keeping: Iterable[Code] = ()) -> None:
    """Drops the imported plug-ins, unless all their modules are still in use. Importing again can be slow."""
    wanted = {name: source for code in keeping for name, source in code.modules.items()}
    with _IMPORTING:
        if any(wanted.get(name) != source for name, source in _FINDER.sources.items()):
            _FINDER.forget()


def installed_roots(package: str) -> list[Path]:
    """The folders that Python would import a top-level name from, were it no plug-in's."""
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if finder is not _FINDER)
    if not package.isidentifier() or (spec := next(filter(None, specs), None)) is None:
        return []
    return [Path(place).parent for place in spec.submodule_search_locations or [spec.origin or ""]]


def is_taken(name: str, source: Source) -> bool:
    """Whether the source would take the place of another module of that name."""
    other = None if name in _FINDER.sources else getattr(sys.modules.get(name), "__file__", None)
    return name in NEVER_COPIED or bool(other and Path(other).resolve() != source.path.resolve())


def _imported_by(name: str, source: Source) -> Iterator[str]:
    """Every name that may be a module, wherever in the file its import stands."""
    package = name.split(".") if source.is_package else name.split(".")[:-1]
    for node in ast.walk(ast.parse(source.text, source.path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [
                *(package[: len(package) + 1 - node.level] if node.level else []),
                *filter(None, [node.module]),
            ]
            yield from filter(
                None, [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)]
            )


class _Loader(SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, str(source.path))
        self._text = source.text

    def get_source(self, fullname: str) -> str:
        return self._text

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._text, self.path, "exec", dont_inherit=True)


class _Finder:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}

    def serve(self, modules: Mapping[str, Source]) -> None:
        """A process outlives an edit, and a module that did not change may hold on to one that did."""
        if any(self.sources.get(name, source) != source for name, source in modules.items()):
            self.forget()
        for name in modules.keys() - self.sources.keys():
            sys.modules.pop(name, None)
        self.sources |= modules
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def forget(self) -> None:
        for name in self.sources:
            sys.modules.pop(name, None)
        self.sources = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        return importlib.util.spec_from_file_location(name, source.path, loader=_Loader(name, source))


_FINDER, _IMPORTING = _Finder(), threading.RLock()
