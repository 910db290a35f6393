"""Dividing the sources. Images are ranked by a hash of the seed and their content, and by nothing else.

Each class of each domain is drawn on its own, so sources that share nothing are split as each would be alone.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from widin.data.config import DataConfig


def assign_splits(
    digests: Sequence[str],
    labels: Sequence[int],
    official: Sequence[str | None],
    config: DataConfig,
    domains: Sequence[str | None] | None = None,
) -> list[str]:
    """A split for each image. Official ones stay; a missing val or test comes out of the training images."""
    held_out = {digest: split for digest, split in zip(digests, official, strict=True) if split == "val"}
    held_out |= {digest: split for digest, split in zip(digests, official, strict=True) if split == "test"}
    strata, given = _strata(labels, official, domains)

    # Identical files move as one, with the first of their strata.
    stratum_of: dict[str, int] = {}
    for digest, stratum in zip(digests, strata, strict=True):
        if digest not in held_out:
            stratum_of[digest] = min(stratum, stratum_of.get(digest, stratum))
    by_stratum = defaultdict(list)
    for digest, stratum in stratum_of.items():
        by_stratum[stratum].append(digest)

    drawn: dict[str, str] = {}
    for stratum, members in by_stratum.items():
        members.sort(key=lambda digest: _rank(config.split_seed, digest))
        spare = len(members) - 1
        val = 0 if "val" in given[stratum] else _share(len(members), config.val_fraction, spare)
        test = 0 if "test" in given[stratum] else _share(len(members), config.test_fraction, spare - val)
        # From opposite ends, so that a change to one fraction leaves the other split as it was.
        drawn |= dict.fromkeys(members[:val], "val")
        drawn |= dict.fromkeys(members[len(members) - test :], "test")
    return [
        split if split in ("val", "test") else drawn.get(digest) or split or held_out.get(digest, "train")
        for digest, split in zip(digests, official, strict=True)
    ]


def assign_grouped_splits(
    digests: Sequence[str],
    labels: Sequence[int],
    official: Sequence[str | None],
    groups: Sequence[str | None],
    config: DataConfig,
    domains: Sequence[str | None] | None = None,
) -> list[str | None]:
    """As `assign_splits`, with each group in one split.

    Where official splits share a group, the later of train, val and test keeps it. The rest get None.
    """
    splits: list[str | None] = ["train"] * len(digests)
    strata, given = _strata(labels, official, domains)
    free = []
    for members in _connected(digests, groups):
        named = {official[at] for at in members}
        if held_out := "test" if "test" in named else "val" if "val" in named else None:
            for at in members:
                splits[at] = held_out if official[at] in (None, held_out) else None
        else:
            free.append(members)

    # A group may span several strata. It counts under its rarest, so that rare classes reach every split.
    in_training = Counter(stratum for members in free for stratum in {strata[at] for at in members})
    pools = defaultdict(list)
    for members in free:
        pools[min((in_training[strata[at]], strata[at]) for at in members)].append(members)
    for _, pool in sorted(pools.items()):
        pool.sort(key=lambda members: _rank(config.split_seed, min(digests[at] for at in members)))
        size = sum(map(len, pool))
        for split, fraction, order in (
            ("val", config.val_fraction, pool),
            ("test", config.test_fraction, pool[::-1]),
        ):
            taken = 0
            for members in order if fraction else ():
                if taken and taken + len(members) / 2 > size * fraction:
                    break
                own = {strata[at] for at in members}
                can_spare = all(in_training[stratum] > 1 and split not in given[stratum] for stratum in own)
                if splits[members[0]] == "train" and can_spare:
                    in_training.subtract(own)
                    taken += len(members)
                    for at in members:
                        splits[at] = split
    return splits


def _strata(
    labels: Sequence[int], official: Sequence[str | None], domains: Sequence[str | None] | None
) -> tuple[list[int], list[set[str | None]]]:
    """Each image's stratum, which is a class of a domain, and the official splits that each stratum's domain has.

    Domains with official splits come first, so that a copy in another domain does not move their images.
    """
    domains = domains or [None] * len(labels)
    given = defaultdict(set)
    for domain, split in zip(domains, official, strict=True):
        given[domain].add(split)
    ordered = sorted(
        set(zip(domains, labels, strict=True)),
        key=lambda pair: ("test" not in given[pair[0]], "val" not in given[pair[0]], pair),
    )
    numbers = {pair: number for number, pair in enumerate(ordered)}
    return [numbers[pair] for pair in zip(domains, labels, strict=True)], [given[name] for name, _ in ordered]


def _connected(digests: Sequence[str], groups: Sequence[str | None]) -> list[list[int]]:
    """The positions that must stay together: those of one group, and identical files with both their groups."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, firsts = len(digests), list[int]()
    for names in (digests, groups):
        first: dict[str, int] = {}
        firsts += (at if name is None else first.setdefault(name, at) for at, name in enumerate(names))
    links = coo_array((np.ones(2 * count), (np.tile(np.arange(count), 2), firsts)), shape=(count, count))
    together = defaultdict(list)
    for at, component in enumerate(connected_components(links, directed=False)[1].tolist()):
        together[component].append(at)
    return list(together.values())


def cut_long_tail(digests: Sequence[str], labels: Sequence[int], ratio: float, seed: int) -> list[int]:
    """The positions to keep, so that class sizes fall exponentially from the largest to 1/ratio of it."""
    by_class = defaultdict(list)
    for position, label in enumerate(labels):
        by_class[label].append(position)
    ranked = sorted(by_class, key=lambda label: (-len(by_class[label]), _rank(seed, f"class {label}")))
    kept = []
    for rank, label in enumerate(ranked):
        size = len(by_class[ranked[0]]) * ratio ** (-rank / max(1, len(ranked) - 1))
        members = sorted(by_class[label], key=lambda position: _rank(seed, f"tail {digests[position]}"))
        kept += members[: max(1, round(size))]
    return sorted(kept)


def _rank(seed: int, name: str) -> bytes:
    return hashlib.sha256(f"{seed}:{name}".encode()).digest()


def _share(count: int, fraction: float, spare: int) -> int:
    return min(spare, max(1, round(count * fraction))) if fraction else 0
