"""From the labels that any layout gives to the classes of an index. Opens no image."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from widin.core.errors import InputError, suggest
from widin.data.advice import set_option
from widin.data.config import DataConfig
from widin.data.listing import Entry, Listing
from widin.data.names import BLANKS, by_class, class_key, some, usual_spellings

_KEY = "data.relabel"
_MOST_SUGGESTED = 50
# Where labelling tools put the images that nobody has labelled.
_NO_LABEL = {"nolabel", "nolabels", "unlabeled", "unlabelled", "notlabeled", "notlabelled", "unannotated"}

Changes = Mapping[str, str | None]


def relabel(domains: dict[str, list[Entry]], listing: Listing, changes: Changes) -> None:
    """Merges, parts or leaves out classes, in every domain. Each image is relabelled once, so labels can swap."""
    numbers = {label: entry.number for entry in listing.entries for label in entry.labels}
    new = _new_labels(numbers, _twin_folders(domains.values()), changes)
    blanks = [label for label in _without_meaning(numbers) if label not in new]
    for domain, entries in domains.items() if new or blanks else ():
        counts = Counter(label for entry in entries for label in entry.labels)
        done = [
            f"{counts[label]} of {label} " + (f"joined {joins}" if joins else "left out")
            for label, joins in sorted(new.items())
            if counts[label] and joins != label
        ]
        listing.notes += [f"Relabelled images in '{domain}': {some(done)}."] if done else []
        listing.notes += [
            f"Left out {counts[label]} images of '{domain}' under '{label}', which stands for no label. "
            f"If it is a class, use {set_option(_KEY, {**changes, label: label})}."
            for label in blanks
            if counts[label]
        ]
        moves = new | dict.fromkeys(blanks)
        domains[domain] = kept = [
            entry for entry in entries if any(moves.get(label, label) for label in entry.labels)
        ]
        if not kept:
            raise InputError(f"This leaves '{domain}' with no images. {listing.notes[-1]}", key=_KEY)
        for entry in (entry for entry in kept if moves.keys() & entry.labels):
            first, *others = filter(None, (moves.get(label, label) for label in entry.labels))
            entry.label, entry.others, entry.number = first, tuple(others), numbers.get(first, 0)


def _without_meaning(labels: Collection[str]) -> list[str]:
    """Beside a class such as `labelled`, as for bottles, `unlabelled` is a class too."""
    keys = {label: class_key(label).strip("-") for label in labels}
    is_class = any("label" in key for key in set(keys.values()) - _NO_LABEL) and len(labels) == 2
    return [label for label in labels if label in BLANKS or (keys[label] in _NO_LABEL and not is_class)]


def _twin_folders(domains: Iterable[list[Entry]]) -> list[list[str]]:
    """The labels that are the names of folders side by side, and differ only in case."""
    homes = {(entry.path.rpartition("/")[0], entry.label) for entries in domains for entry in entries}
    siblings = defaultdict(set)
    for folder, label in homes:
        parent, found, _ = f"/{folder}/".partition(f"/{label}/")
        if found:
            siblings[parent, label.casefold()].add(label)
    return [
        list(twins) for twins in sorted({tuple(sorted(names)) for names in siblings.values()}) if twins[1:]
    ]


def _new_labels(labels: Collection[str], twins: list[list[str]], changes: Changes) -> dict[str, str | None]:
    """A change is for every spelling of its label, except one that has its own change or a twin folder."""
    known = set(map(class_key, labels))
    for label, joins in changes.items():
        if class_key(label) not in known:
            raise InputError(f"No domain has a class '{label}'. {suggest(label, labels)}", key=_KEY)
        if joins is not None and not joins.strip():
            raise InputError(f"The new label for '{label}' is empty. Use null to leave it out.", key=_KEY)
    if unsettled := [names for names in twins if not changes.keys() & names]:
        parted = {name: name for names in unsettled for name in names}
        merged = {name: names[0] for names in unsettled for name in names[1:]}
        raise InputError(
            f"These folders differ only in case: {some(' and '.join(names) for names in unsettled)}. "
            f"If each is a class, use {set_option(_KEY, {**changes, **parted})}. "
            f"To merge them, use {set_option(_KEY, {**changes, **merged})}.",
            key=_KEY,
        )
    change_for = by_class({label: label for label in changes})
    exact = {name for names in twins for name in names}
    return {
        label: changes[named]
        for label in labels
        if (named := change_for(label)) is not None and (named == label or label not in exact)
    }


def classes_among(entries: list[Entry], config: DataConfig, notes: list[str]) -> list[str]:
    """Each class under its usual spelling. Spellings that `relabel` gives side by side stay apart."""
    given = set(filter(None, config.relabel.values()))
    alike = Counter(map(class_key, given))
    parted = {name for name in given if alike[class_key(name)] > 1}
    spelling = usual_spellings((label for entry in entries for label in entry.labels), parted)
    if merged := [f"'{name}' as '{usual}'" for name, usual in spelling.items() if name != usual]:
        notes.append(f"Spellings were read as one class: {some(merged)}.")
    return sorted(set(spelling.values()))


def class_table(source: list[Entry], config: DataConfig, notes: list[str]) -> list[str]:
    number = {label: entry.number for entry in source for label in entry.labels}
    classes = sorted(classes_among(source, config, notes), key=lambda name: (number[name], class_key(name)))
    if len(classes) < 2:
        raise InputError(
            f"The source has one class, '{classes[0]}', and a classifier needs two. "
            + " ".join(["Check data.root and data.layout.", *(note for note in notes if _KEY in note)]),
            key="data.root",
        )
    return classes


def label_numbers(domains: dict[str, list[Entry]], classes: list[str], config: DataConfig) -> dict[str, int]:
    """Each spelling of a label -> its position in `classes`."""
    number_of = by_class({name: position for position, name in enumerate(classes)})
    sizes = {
        domain: Counter(label for entry in entries for label in entry.labels)
        for domain, entries in domains.items()
    }
    numbers = {
        name: at for counts in sizes.values() for name in counts if (at := number_of(name)) is not None
    }
    lines, fix = [], dict(config.relabel)
    for domain, counts in sizes.items():
        if extra := sorted(name for name in counts if name not in numbers):
            present = set(map(numbers.get, counts))
            absent = [name for at, name in enumerate(classes) if at not in present]
            shown = some(f"{name} ({counts[name]} images)" for name in extra)
            lines.append(
                f"\n  '{domain}' also has: {shown}." + (f" It lacks: {some(absent)}." if absent else "")
            )
            fix |= {name: _likely_class(name, absent) for name in extra[:_MOST_SUGGESTED]}
    if lines:
        raise InputError(
            f"Some targets have classes that the source lacks:{''.join(lines)}\n"
            "Merge each into one of the source's, or leave it out with null, as in "
            f"{set_option(_KEY, fix)}. Or leave the domain out of data.targets.",
            key=_KEY,
        )
    return numbers


def _likely_class(label: str, classes: list[str]) -> str | None:
    by_key = {class_key(name): name for name in classes}
    close = get_close_matches(class_key(label), by_key, n=1, cutoff=0.7)
    return by_key[close[0]] if close else None
