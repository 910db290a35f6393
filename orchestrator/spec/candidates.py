"""How a spec's `candidates` bear on its other keys. These functions change a spec's tree in place."""

from collections.abc import Iterable
from typing import Any

from widin.core.errors import InputError, suggest
from widin.core.settings import Settings, assign, section_at
from widin.fitting.candidates import KEYS, Candidate

Tree = dict[str, Any]
_NAMING_AN_ENCODER = {*KEYS.values(), "encoders"} - {"encoders.image_size"}


def drop_if_overruled(tree: Tree, keys: Iterable[str]) -> None:
    """A file or a `--set` that names an encoder, and no candidates, means that encoder alone."""
    keys = {key.removeprefix("search.space.").removesuffix(".choice").removesuffix(".grid") for key in keys}
    if keys & _NAMING_AN_ENCODER and not any(key.partition(".")[0] == "candidates" for key in keys):
        tree.pop("candidates", None)
        tree.pop("candidate", None)


class _Listed(Settings):
    candidates: dict[str, Candidate | None] = {}


def settle(tree: Tree) -> None:
    """Gives the spec the encoders of its own candidate, and makes the search try each candidate in turn."""
    listed = _Listed(candidates=tree.get("candidates") or {}).candidates
    candidates = {name: one for name, one in listed.items() if one}
    tree.pop("candidates", None)
    if candidates:
        own_size = section_at(tree, ["encoders"]).get("image_size")
        tree["candidates"] = {
            name: {"image_size": own_size} | one.model_dump(mode="json", exclude_unset=True)
            for name, one in candidates.items()
        }
        own = tree["candidate"] = str(tree.get("candidate") or next(iter(candidates)))
        if own not in candidates:
            raise InputError(f"There is no candidate '{own}'. {suggest(own, candidates)}", "candidate")
        for key, value in Candidate(**tree["candidates"][own]).changes.items():
            if value is not None or key in _NAMING_AN_ENCODER:
                assign(tree, key, value)
    search = tree.get("search", {})
    if not isinstance(search, dict) or not isinstance(space := search.get("space", {}), dict):
        return  # The schema refuses it.
    space = {key: one for key, one in space.items() if _can_apply(one, [*candidates] or [None])}
    if len(candidates) > 1 and not tree.get("members"):
        # The first trial has had the spec's own, so the others come before it.
        space = {"candidate": {"grid": sorted(candidates, key=lambda name: name == own)}} | space
    if space or "space" in search:
        tree["search"] = search | {"space": space}


def _can_apply(dimension: Any, names: list[Any]) -> bool:
    """Also takes out of a condition the candidates that an extending spec or a `--set` removed."""
    when = dimension.get("when") if isinstance(dimension, dict) else None
    if not isinstance(when, dict) or "candidate" not in when:
        return True
    allowed = when["candidate"] if isinstance(when["candidate"], list) else [when["candidate"]]
    when["candidate"] = [name for name in allowed if name in names]
    return bool(when["candidate"])
