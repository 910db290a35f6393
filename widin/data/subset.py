"""From a listing to the domains, classes and images that a spec asks for. Opens no image."""

from collections import defaultdict
from dataclasses import replace

from widin.core.errors import InputError, suggest
from widin.data.listing import Entry, Listing
from widin.data.names import class_key, some, usual_spellings
from widin.data.settings import DataSettings


def choose_domains(listing: Listing, config: DataSettings) -> dict[str, list[Entry]]:
    """Domain -> its entries: the source first, then the targets."""
    spelling = usual_spellings(entry.domain for entry in listing.entries)
    found = defaultdict(list)
    for entry in listing.entries:
        found[spelling[entry.domain]].append(entry)
    domains = {class_key(name): name for name in sorted(found)}
    if not domains:
        raise InputError(f"Found no labelled images in {listing.root}.", key="data.root")

    advice = listing.domain_advice and f" {listing.domain_advice}"

    def named(name: str, key: str) -> str:
        if class_key(name) not in domains:
            raise InputError(
                f"There is no domain '{name}'. {suggest(name, domains.values())}{advice}", key=key
            )
        return domains[class_key(name)]

    if not (config.source or listing.source) and len(domains) > 1:
        raise InputError(
            f"Say which domain to train on. Set data.source to one of: {some(domains.values())}.{advice}",
            key="data.source",
        )
    source = named(config.source or listing.source or next(iter(found)), "data.source")
    if config.targets is None:
        targets = [name for name in domains.values() if name != source]
    else:
        targets = [named(name, "data.targets") for name in config.targets]
    if source in targets:
        raise InputError(f"'{source}' is the source, so it cannot be a target too.", key="data.targets")
    chosen = {name: found[name] for name in (source, *targets)}
    if config.val_as_test:
        for name, entries in chosen.items():
            if any(entry.split == "val" for entry in entries):
                chosen[name] = [_val_as_test(entry) for entry in entries if entry.split != "test"]
                listing.notes.append(f"The official validation split of '{name}' is its test split.")
    return chosen


def _val_as_test(entry: Entry) -> Entry:
    return replace(entry, split="test") if entry.split == "val" else entry


def class_table(source: list[Entry], listing: Listing) -> list[str]:
    spelling = usual_spellings(entry.label for entry in source)
    number = {entry.label: entry.number for entry in source}
    classes = sorted(set(spelling.values()), key=lambda name: (number[name], class_key(name)))
    if len(classes) < 2:
        raise InputError(
            f"The source has one class, '{classes[0]}', and a classifier needs two. "
            "Check data.root and data.layout.",
            key="data.root",
        )
    if merged := [f"'{name}' as '{usual}'" for name, usual in spelling.items() if name != usual]:
        listing.notes.append(f"Spellings in the source were read as one class: {some(merged)}.")
    return classes


def label_numbers(domain: str, entries: list[Entry], classes: list[str]) -> dict[str, int]:
    """Each of a domain's spellings -> its position in `classes`."""
    number = {class_key(name): position for position, name in enumerate(classes)}
    spellings = sorted({entry.label for entry in entries})
    if unknown := [name for name in spellings if class_key(name) not in number]:
        raise InputError(
            f"The target '{domain}' has classes that the source lacks: {some(unknown)}. Rename or remove "
            f"them, or leave the domain out of data.targets. "
            f"For '{unknown[0]}': {suggest(unknown[0], classes)}",
            key="data.targets",
        )
    return {name: number[class_key(name)] for name in spellings}


def for_testing(entries: list[Entry]) -> list[Entry]:
    """The official test split if there is one, else everything."""
    return [entry for entry in entries if entry.split == "test"] or entries
