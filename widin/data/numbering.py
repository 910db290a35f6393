"""Naming the class numbers of image lists after the images' folders."""

from collections import Counter, defaultdict

from widin.core.errors import InputError
from widin.data.config import DataConfig
from widin.data.listing import Entry, Listing
from widin.data.names import class_key, some

# The share of lines that must bear their folder's usual number. The rest count as relabelled.
_AGREEING = 0.8


class _Numbering:
    """How one domain's numbers go with its folders."""

    def __init__(self, entries: list[Entry]) -> None:
        pairs = Counter((entry.path.rpartition("/")[0].rpartition("/")[2], entry.number) for entry in entries)
        votes: dict[str, Counter[int]] = defaultdict(Counter)
        self.spelling: dict[str, str] = {}
        for (folder, number), count in sorted(pairs.items()):
            votes[class_key(folder)][number] += count
            self.spelling[class_key(folder)] = folder
        self.usual = {key: counts.most_common(1)[0][0] for key, counts in votes.items()}
        self.relabelled = len(entries) - sum(votes[key][number] for key, number in self.usual.items())
        one_each = "" not in votes and sorted(self.usual.values()) == sorted({number for _, number in pairs})
        named = one_each and len(entries) - self.relabelled >= _AGREEING * len(entries)
        self.names = {number: self.spelling[key] for key, number in self.usual.items()} if named else {}
        """Number -> folder, if each class has a folder of its own; else nothing."""


def label_by_folders(listing: Listing, config: DataConfig) -> None:
    """Gives each entry its label: the folder that its number stands for, or else the number."""
    domains = defaultdict(list)
    for entry in listing.entries:
        domains[class_key(entry.domain)].append(entry)
    source_key = class_key(config.first_source) if config.first_source else next(iter(domains), "")
    source = _Numbering(domains.get(source_key, []))
    used = (
        domains.keys()
        if config.targets is None
        else {source_key, *map(class_key, (*config.sources, *config.targets))}
    )
    for key, entries in domains.items():
        own = source if key == source_key else _Numbering(entries)
        # Where a target's folders bear the source's names, they outrank its numbers.
        by_name = bool(source.names and own.names and source.usual.keys() & own.usual.keys())
        names = own.names if by_name else source.names
        for entry in entries:
            entry.label = names.get(entry.number) or str(entry.number)
        if key in used and not by_name:
            _refuse_another_numbering(entries[0].domain, own, source)
        if key in used and by_name and own.relabelled:
            listing.notes.append(
                f"Lines of '{entries[0].domain}' with another folder's class number, "
                f"which decides their class: {own.relabelled}."
            )


def _refuse_another_numbering(domain: str, own: _Numbering, source: _Numbering) -> None:
    shared = sorted(own.usual.keys() & source.usual.keys())
    clashes = [key for key in shared if own.usual[key] != source.usual[key]]
    # One clash may be a small folder that was relabelled. Another order moves at least two.
    if (own.names or source.names) and len(clashes) > 1:
        shown = (f"{own.spelling[key]} is {own.usual[key]}, not {source.usual[key]}" for key in clashes)
        raise InputError(
            f"'{domain}' numbers its folders unlike the source ({some(shown, 3)}), and the folders cannot name "
            "the classes, since some hold several. Use one numbering, or layout: manifest with class names.",
            key="data.lists",
        )
