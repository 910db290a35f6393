"""Dividing the source. Images are ranked by a hash of the seed and their content, and by nothing else."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from widin.data.settings import DataSettings


def assign_splits(
    digests: Sequence[str], labels: Sequence[int], official: Sequence[str | None], config: DataSettings
) -> list[str]:
    """A split for each image. Official ones stay; a missing val or test comes out of the training images."""
    if config.evaluation_only:
        return ["test"] * len(digests)
    held_out = {digest: split for digest, split in zip(digests, official, strict=True) if split == "val"}
    held_out |= {digest: split for digest, split in zip(digests, official, strict=True) if split == "test"}
    val_fraction = 0 if "val" in official else config.val_fraction
    test_fraction = 0 if "test" in official else config.test_fraction

    # Identical files move as one, with the lowest of their labels.
    label_of: dict[str, int] = {}
    for digest, label in zip(digests, labels, strict=True):
        if digest not in held_out:
            label_of[digest] = min(label, label_of.get(digest, label))
    by_class = defaultdict(list)
    for digest, label in label_of.items():
        by_class[label].append(digest)

    drawn: dict[str, str] = {}
    for members in by_class.values():
        members.sort(key=lambda digest: _rank(config.split_seed, digest))
        val = _share(len(members), val_fraction, spare=len(members) - 1)
        test = _share(len(members), test_fraction, spare=len(members) - 1 - val)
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
    config: DataSettings,
) -> list[str | None]:
    """As `assign_splits`, with each group in one split.

    Where official splits share a group, the later of train, val and test keeps it. The rest get None.
    """
    if config.evaluation_only:
        return ["test"] * len(digests)
    splits: list[str | None] = ["train"] * len(digests)
    free, given = [], set(official)
    for members in _connected(digests, groups):
        named = {official[at] for at in members}
        if held_out := "test" if "test" in named else "val" if "val" in named else None:
            for at in members:
                splits[at] = held_out if official[at] in (None, held_out) else None
        else:
            free.append(members)

    # A group may hold several classes. It counts under its rarest, so that rare classes reach every split.
    in_training = Counter(label for members in free for label in {labels[at] for at in members})
    strata = defaultdict(list)
    for members in free:
        strata[min((in_training[labels[at]], labels[at]) for at in members)].append(members)
    for _, stratum in sorted(strata.items()):
        stratum.sort(key=lambda members: _rank(config.split_seed, min(digests[at] for at in members)))
        size = sum(map(len, stratum))
        for split, fraction, order in (
            ("val", config.val_fraction, stratum),
            ("test", config.test_fraction, stratum[::-1]),
        ):
            taken = 0
            for members in order if fraction and split not in given else ():
                if taken and taken + len(members) / 2 > size * fraction:
                    break
                own = {labels[at] for at in members}
                if splits[members[0]] == "train" and all(in_training[label] > 1 for label in own):
                    in_training.subtract(own)
                    taken += len(members)
                    for at in members:
                        splits[at] = split
    return splits


def _connected(digests: Sequence[str], groups: Sequence[str | None]) -> list[list[int]]:
    """The positions that must stay together: those of one group, and identical files with both their groups."""
    leader = list(range(len(digests)))

    def lead(at: int) -> int:
        while leader[at] != at:
            leader[at] = leader[leader[at]]
            at = leader[at]
        return at

    for names in (digests, groups):
        first: dict[str, int] = {}
        for at, name in enumerate(names):
            if name is not None:
                leader[lead(at)] = lead(first.setdefault(name, at))
    together = defaultdict(list)
    for at in range(len(leader)):
        together[lead(at)].append(at)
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
