"""How a spec's `candidates` give it its encoders. These functions change a spec's tree in place."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from widin.core.errors import InputError, suggest
from widin.core.settings import assign, flatten, section_at, validated
from widin.recipe.encoders import KEYS, Candidate

Tree = dict[str, Any]
HasText = Callable[[Tree], bool]
"""Whether the image model of an `encoders` section holds a text tower."""

NAMING = IMAGE, TEXT, WEIGHTS, ALIGN = KEYS["image"], KEYS["text"], KEYS["image_weights"], KEYS["align"]
"""The keys that say which encoder is meant."""
SAFE_RULE = "shifted_val"
"""On plain validation images the encoder that transfers worst can look best."""


def naming(keys: Iterable[str]) -> set[str]:
    """Those that name an encoder, or search one."""
    return {
        key
        for key in keys
        if key.removeprefix("search.space.").removesuffix(".choice").removesuffix(".grid") in NAMING
    }


def forget_encoders(tree: Tree) -> None:
    """For a tree whose candidates are about to change: what named an encoder before is overruled."""
    for section, name in (key.split(".") for key in NAMING):
        if isinstance(tree.get(section), dict):
            tree[section].pop(name, None)


def settle(
    tree: Tree, removed: Collection[str] = (), named: Collection[str] = (), has_text: HasText = bool
) -> None:
    """Gives the spec the encoders of its own candidate, and makes the search try each candidate in turn.

    `removed` are further names that the spec's conditions may mention.
    `named` are the keys that named an encoder after the candidates were listed. That one is then meant.
    """
    listed = validated("candidates", dict[str, Candidate | None], tree.pop("candidates", None) or {})
    candidates = {name: candidate for name, candidate in listed.items() if candidate}
    search = tree.get("search", {})
    if not isinstance(search, dict) or not isinstance(space := search.get("space", {}), dict):
        return  # The schema refuses it.
    own = str(tree.pop("candidate", None) or next(iter(candidates), ""))
    if own and own not in candidates:
        raise InputError(f"There is no candidate '{own}'. {suggest(own, candidates)}", "candidate")
    if candidates and named:
        # A stored spec repeats its own candidate's keys, which name nothing.
        written = {
            key: value
            for key, value in flatten(tree).items()
            if key in NAMING and (key in named or value != candidates[own].changes[key])
        }
        # An alignment alone picks the candidates that have it.
        alike = {
            name: candidate for name, candidate in candidates.items() if written == {ALIGN: candidate.align}
        }
        if not alike or space.keys() & NAMING:
            _take_one_encoder(tree, space, written, candidates[own], has_text)
            alike = {}
        else:
            forget_encoders(tree)
        candidates = alike
        own = own if own in candidates else next(iter(candidates), "")
    if candidates:
        _take_encoders(tree, candidates, own)
    space = {
        key: dimension
        for key, dimension in space.items()
        if _can_apply(key, dimension, [*candidates] or [None], [*listed, *removed])
    }
    if len(candidates) > 1 and not _members_have_encoders(tree):
        # The first trial has had the spec's own, so the others come before it.
        space = {"candidate": {"grid": sorted(candidates, key=lambda name: name == own)}} | space
        search = {"select": SAFE_RULE} | search
    if space or "space" in search:
        tree["search"] = search | {"space": space}


def _members_have_encoders(tree: Tree) -> bool:
    """Members that name none are the heads to fit on each candidate."""
    members = members if isinstance(members := tree.get("members"), list) else []
    changes = (member.get("changes") for member in members if isinstance(member, dict))
    return any(isinstance(some, dict) and some.keys() & {"candidate", "encoders", IMAGE} for some in changes)


def _take_encoders(tree: Tree, candidates: dict[str, Candidate], own: str) -> None:
    written, size = flatten(tree), section_at(tree, ["encoders"]).get("image_size")
    tree["candidate"] = own
    tree["candidates"] = {
        name: {"image_size": size} | candidate.model_dump(mode="json", exclude_unset=True)
        for name, candidate in candidates.items()
    }
    for key, value in Candidate(**tree["candidates"][own]).changes.items():
        if key in NAMING and written.get(key, value) != value:
            raise InputError(
                f"The spec lists candidates, and each has its own `{key.partition('.')[2].replace('mode', 'align')}`. "
                f"Move {written[key]} into a candidate, or remove `candidates`.",
                key,
            )
        if value is not None or key in NAMING:
            assign(tree, key, value)


def _take_one_encoder(tree: Tree, space: Tree, written: Tree, own: Candidate, has_text: HasText) -> None:
    """What is not `written` comes from the spec's own candidate, but an image model keeps its own text tower."""
    size = section_at(tree, ["encoders"]).get("image_size") or own.image_size
    weights = {WEIGHTS: None} if IMAGE in written else {}
    values = own.changes | {KEYS["image_size"]: size} | weights | written
    for key, value in values.items():
        assign(tree, key, value)

    def text_side(image: Any) -> Tree:
        if TEXT in written:
            joint = written[TEXT] is None
        else:
            joint = bool(own.text) and image != own.image and has_text(tree["encoders"] | {"image": image})
        if joint:
            return {TEXT: None, ALIGN: written.get(ALIGN, "none")}
        return {key: values[key] for key in (TEXT, ALIGN)}

    for key, value in (first := text_side(values[IMAGE])).items():
        assign(tree, key, value)
    searched = space.get(IMAGE)
    listed = (searched.get("choice") or searched.get("grid")) if isinstance(searched, dict) else None
    if isinstance(listed, list) and (others := [image for image in listed if text_side(image) != first]):
        for key, value in text_side(others[0]).items():
            if value != first[key]:
                space.setdefault(key, {"choice": [value], "when": {IMAGE: others}})


def _can_apply(key: str, dimension: Any, names: list[Any], known: list[str]) -> bool:
    """Also takes out of a condition the candidates that an extending spec or a `--set` removed."""
    when = dimension.get("when") if isinstance(dimension, dict) else None
    if not isinstance(when, dict) or "candidate" not in when:
        return True
    allowed = when["candidate"] if isinstance(when["candidate"], list) else [when["candidate"]]
    if unknown := [name for name in allowed if name is not None and str(name) not in known]:
        raise InputError(
            f"There is no candidate '{unknown[0]}'. {suggest(unknown[0], known)}", f"search.space.{key}.when"
        )
    when["candidate"] = [name for name in allowed if name in names]
    return bool(when["candidate"])
