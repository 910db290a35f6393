"""From a listing to the domains and images that a spec asks for. Opens no image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from widin.core.errors import InputError, suggest
from widin.data.config import DataConfig
from widin.data.listing import Entry, Listing
from widin.data.names import class_key, some, usual_spellings


def domain_names(listing: Listing) -> dict[str, str]:
    """Each spelling of a domain -> its usual one."""
    if not listing.entries:
        raise InputError(f"Found no labelled images in {listing.root}.", key="data.root")
    return usual_spellings(entry.domain for entry in listing.entries)


def roles_of(listing: Listing, config: DataConfig) -> tuple[list[str], list[str]]:
    """The sources, in an order that the spec's does not change, and the targets."""
    domains = {class_key(name): name for name in sorted(set(domain_names(listing).values()))}
    advice = listing.domain_advice and f" {listing.domain_advice}"

    def named(name: str, key: str) -> str:
        if class_key(name) not in domains:
            several = f" Write several in brackets: [{name}]." * ("," in name)
            raise InputError(
                f"There is no domain '{name}'. {suggest(name, domains.values())}{several}{advice}", key=key
            )
        return domains[class_key(name)]

    if not (config.source or listing.source) and len(domains) > 1:
        raise InputError(
            f"Say which domain to train on. Set data.source to one of: {some(domains.values())}.{advice}",
            key="data.source",
        )
    given = config.sources or [listing.source or next(iter(domains.values()))]
    sources = sorted({named(name, "data.source") for name in given})
    if config.targets is None:
        return sources, [name for name in domains.values() if name not in sources]
    targets = list(dict.fromkeys(named(name, "data.targets") for name in config.targets))
    if both := [name for name in sources if name in targets]:
        raise InputError(f"'{both[0]}' is the source, so it cannot be a target too.", key="data.targets")
    return sources, targets


def choose_domains(listing: Listing, names: Sequence[str], config: DataConfig) -> dict[str, list[Entry]]:
    """Each of the named domains -> its entries."""
    spelling, found = domain_names(listing), defaultdict(list)
    for entry in listing.entries:
        found[spelling[entry.domain]].append(entry)
    chosen = {name: found[name] for name in names}
    if merged := [
        f"'{name}' as '{usual}'" for name, usual in spelling.items() if name != usual and usual in chosen
    ]:
        listing.notes.append(f"Spellings were read as one domain: {some(merged)}.")
    if config.val_as_test:
        for name, entries in chosen.items():
            if any(entry.split == "val" for entry in entries):
                kept = (entry for entry in entries if entry.split != "test")
                chosen[name] = [
                    replace(entry, split="test") if entry.split == "val" else entry for entry in kept
                ]
                listing.notes.append(f"The official validation split of '{name}' is its test split.")
    return chosen


def for_testing(entries: list[Entry]) -> list[Entry]:
    """The official test split if there is one, else everything."""
    return [entry for entry in entries if entry.split == "test"] or entries
