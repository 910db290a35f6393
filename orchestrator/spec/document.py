"""A spec as YAML: files and `--set` merged into one tree that remembers where each key came from."""

import io
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType
from typing import Any, get_origin

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from orchestrator.spec.bundled import is_bundled, locate
from orchestrator.spec.candidates import forget_encoders, naming
from orchestrator.spec.schema import Spec
from orchestrator.spec.space import Dimension
from widin.core.errors import InputError
from widin.core.settings import IsModel, IsPath, fields_of, flatten, is_within, section_at
from widin.recipe.encoders import KEYS

MAX_BYTES, MAX_DEPTH, MAX_ALIASES, MAX_VALUES = 256 * 1024, 16, 100, 50_000
MAX_FILES = 32
UNNAMED, EXTENDS = "sweep", "extends"
Tree = dict[str, Any]
_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "There is a no-break space on or above this line: retype it as a plain one.",
    "```": "Remove the ``` lines.",
    "{class}": "Put prompts in quotes.",
}


@dataclass
class Document:
    tree: Tree = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """Where each dotted key was last set."""
    files_read: int = 0
    folders: list[Path] = field(default_factory=list)
    """Those of its files, with the outermost file's last."""
    given: dict[str, Any] = field(default_factory=dict)
    """What the user wrote, by dotted key, with the bundled specs that they named as a list under `extends`."""
    candidates: list[str] = field(default_factory=list)
    """Every one that was listed, if only to be removed again."""
    named: list[str] = field(default_factory=list)
    """The keys that named an encoder after the last file or `--set` that listed candidates."""
    download_seconds: float = 0
    """The time that fetching and fingerprinting its models took."""

    def origin(self, key: str) -> str | None:
        """Of the key, or of the nearest section above it."""
        while key and key not in self.origins:
            key = key.rpartition(".")[0]
        return self.origins.get(key)

    @contextmanager
    def downloading(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.download_seconds += time.monotonic() - began

    def include(self, path: Path, including: Sequence[Path] = ()) -> None:
        if path in including:
            raise InputError(f"{path} extends itself.")
        self.files_read += 1
        if self.files_read > MAX_FILES:
            raise InputError(f"{including[0]} is made of more than {MAX_FILES} files, the limit for a spec.")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for a spec.")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        tree = _parse(text, str(path))
        if not isinstance(tree, dict):
            raise InputError(f"{path} must hold keys such as 'data:' and 'encoders:'. See `widin-orch init`.")
        changes = self._extend(tree, path.stem, path.parent, str(path), [*including, path])
        if not is_bundled(path):
            self.given |= by_key(changes)
        elif not (including and is_bundled(including[-1])):
            self.given.setdefault(EXTENDS, []).append(path.stem)
        self.origins |= {
            key: f"{path}, line {line}" for key, line in _lines(YAML(typ="safe", pure=True).compose(text))
        }

    def include_values(self, values: Mapping[str, Any]) -> None:
        """A spec that a program made. Its paths start from the current folder."""
        tree = _parse(as_yaml(values), "The spec")
        changes = self._extend(tree, UNNAMED, Path.cwd(), "The spec", [])
        self.given |= by_key(changes)

    def _extend(self, tree: Tree, name: str, home: Path, where: str, reading: Sequence[Path]) -> Tree:
        """Merges the tree's parents and then the tree. Gives the latter, with its paths made absolute."""
        parents = tree.pop(EXTENDS, None) or []
        for parent in parents if isinstance(parents, list) else [parents]:
            try:
                found = locate(str(parent), home, reading)
            except InputError as error:
                raise InputError(f"{where}: extends: {error}") from None
            self.include(found, reading)
        self._make_way_for(flatten(tree))
        changes: Tree = _anchored(tree, "", home)
        _merge(self.tree, {"name": name} | deepcopy(changes))
        self.folders.append(home)
        self.origins = {
            key: where for key, where in self.origins.items() if not is_within(key, flatten(tree))
        }
        return changes

    def _make_way_for(self, changes: Mapping[str, Any]) -> None:
        """Of candidates and a single encoder, whichever comes later wins."""
        listed = {key: value for key, value in changes.items() if key.startswith("candidates.")}
        # Removing a candidate overrules no encoder that was named after the list.
        only_removes = bool(self.named) and not any(listed.values())
        self.candidates += [key.split(".")[1] for key in listed]
        if (listed and not only_removes) or changes.get("candidate"):
            forget_encoders(self.tree)
            self.named = []
        if self.named or not listed:
            self.named += naming(changes)

    def set(self, assignment: str) -> None:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set head.lr=3e-4.")
        # A path is taken as typed: '#' and ': ' mean something in YAML.
        literal = key in _MARKED and text not in ("", "null") and not text.startswith(("{", '"', "'"))
        literal &= key != "plugin_path"  # the one list of paths
        value = _anchored(text if literal else _parse(text, f"--set {key}", key), key, Path.cwd())
        self._make_way_for(flatten({key: value}))
        *parents, last = _segments(key)
        section_at(self.tree, parents)[last] = value
        self.given[key] = deepcopy(value)
        self.origins = {
            other: where for other, where in self.origins.items() if not other.startswith(f"{key}.")
        }
        self.origins[key] = "--set"
        for depth in range(len(parents)):
            self.origins.setdefault(".".join(parents[: depth + 1]), "--set")


def as_yaml(value: Any) -> str:
    """A Python value on one line. Paths become text, and NumPy's numbers and arrays plain ones."""

    def plain(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    try:
        return json.dumps(value, ensure_ascii=False, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"A spec holds only text, paths, numbers, lists and dictionaries: {error}."
        ) from None


def spec_yaml(spec: Spec) -> str:
    """With every `extends` and `--set` applied and every path absolute, so that it runs from anywhere."""
    tree = spec.model_dump(mode="json", exclude_unset=True)
    return to_yaml({"name": spec.name, "data": tree["data"]} | tree)


def to_yaml(tree: Tree) -> str:
    yaml, stream = YAML(), io.StringIO()
    yaml.width = 110
    yaml.dump(tree, stream)
    return stream.getvalue()


def _segments(key: str) -> list[str]:
    """Keys of the space and of rows have dots of their own."""
    searched, _, last = key.rpartition(".")
    if searched.startswith("search.space.") and last in Dimension.model_fields:
        return [*_segments(searched), last]
    return key.split(
        ".", 2 if key.startswith("search.space.") else 3 if key.startswith("compare.rows.") else -1
    )


def _parse(text: str, where: str, key: str = "") -> Any:
    """`key` is where in a spec the text belongs."""
    yaml = YAML(typ="safe", pure=True)
    try:
        _check_limits(yaml.parse(text), where)
        if (root := yaml.compose(text)) is None:
            return None
        _keep_spelling(root, key)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}.{_hint(error, text)}") from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise InputError(f"{where} is not valid YAML: {error}") from None


def _hint(error: MarkedYAMLError, text: str) -> str:
    """A parser often stumbles one line after the cause."""
    at = error.problem_mark.line if error.problem_mark else 0
    near = "\n".join(text.split("\n")[max(0, at - 1) : at + 1])
    if "duplicate" in str(error.problem):
        return ""
    return next((f" {hint}" for sign, hint in _HINTS.items() if sign in near), "")


def _keep_spelling(node: Any, key: str, is_name: bool = False) -> None:
    """YAML would turn a folder called 007 into 7, and one called 2026-01-05 into a date."""
    if isinstance(node, MappingNode):
        for name, child in node.value:
            _keep_spelling(name, key, is_name=True)
            _keep_spelling(child, f"{key}.{name.value}".removeprefix("."))
    elif isinstance(node, SequenceNode):
        for child in node.value:
            _keep_spelling(child, key)
    elif str(node.tag).endswith((":int", ":float", ":timestamp")) and (is_name or is_within(key, _TEXT_KEYS)):
        node.tag = "tag:yaml.org,2002:str"


def _check_limits(stream: Iterator[events.Event], where: str) -> None:
    """Counts values as they will be once aliases are expanded, without expanding them."""
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = aliases = 0
    for event in stream:
        values += 1
        if isinstance(event, events.AliasEvent):
            aliases += 1
            inside_itself = any(event.anchor == anchor for anchor, _ in open_collections)
            values += MAX_VALUES if inside_itself else sizes.get(event.anchor, 0)
        elif isinstance(event, events.CollectionStartEvent):
            open_collections.append((event.anchor, values))
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        if len(open_collections) > MAX_DEPTH or aliases > MAX_ALIASES or values > MAX_VALUES:
            raise InputError(
                f"{where}, line {event.start_mark.line + 1}: a spec may nest {MAX_DEPTH} deep, use {MAX_ALIASES} "
                f"aliases and hold {MAX_VALUES:,} values once they are expanded."
            )


def _lines(node: Any, prefix: str = "") -> Iterator[tuple[str, int]]:
    for name, child in node.value if isinstance(node, MappingNode) else ():
        key = f"{prefix}{name.value}"
        yield key, name.start_mark.line + 1
        yield from _lines(child, f"{key}.")


def _merge(base: Tree, changes: Tree, prefix: str = "") -> None:
    """Sections merge. A distribution, a row, a candidate, a list or a value replaces the one before."""
    for name, value in changes.items():
        key = f"{prefix}{name}"
        is_section = key in _MAPPINGS or not (prefix or _is_whole(prefix, name))
        if isinstance(value, dict) and not _is_whole(prefix, name):
            _merge(section_at(base, [name]), value, f"{key}.")
        elif value is not None or not is_section:  # a section left empty changes nothing
            base[name] = value


def _is_whole(prefix: str, name: str) -> bool:
    return prefix in ("search.space.", "compare.rows.", "candidates.") or prefix + name in (
        "published",
        "origin",
    )


def by_path(tree: Tree, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value that a later file would replace whole, with the names that lead to it."""
    for name, value in tree.items():
        if isinstance(value, dict) and not _is_whole("".join(f"{part}." for part in path), name):
            yield from by_path(value, (*path, name))
        else:
            yield (*path, name), value


def by_key(tree: Tree) -> dict[str, Any]:
    return {".".join(path): value for path, value in by_path(tree)}


_MARKED = {key: mark for key, parts in fields_of(Spec) for mark in (IsPath, IsModel) if mark in parts}
_MAPPINGS = {
    key
    for key, parts in fields_of(Spec)
    if any(get_origin(part) is dict for part in parts) and NoneType not in parts
}
_TEXT_KEYS = [
    key
    for key, parts in fields_of(Spec)
    if {part for part in parts if isinstance(part, type)} - {NoneType, IsPath, IsModel}
    in ({str}, {Path}, {str, Path})
]


def _anchored(value: Any, key: str, folder: Path) -> Any:
    """A copy with every path made absolute, in rows and choices too."""
    if isinstance(value, dict):
        return {str(name): _anchored(item, f"{key}.{name}", folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, key, folder) for item in value]
    setting = key.removesuffix(".choice").removesuffix(".grid")
    if setting.removeprefix(".").startswith("candidates."):
        setting = KEYS.get(setting.rpartition(".")[2], setting)
    mark = next((mark for known, mark in _MARKED.items() if f".{setting}".endswith(f".{known}")), None)
    if mark is None or value is None or isinstance(value, bool):
        return value
    family, _, location = str(value).partition(":") if mark is IsModel else ("", "", str(value))
    path = os.path.normpath(folder / os.path.expanduser(location.strip().replace("\\", "/")))
    if mark is IsPath:
        return path
    is_local = location.strip() and (Path(path).exists() or location.startswith((".", "~")))
    return f"{family}:{path}" if is_local else value
