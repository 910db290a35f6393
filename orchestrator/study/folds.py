"""The sweeps that a protocol asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.spec.reading import read_spec
from orchestrator.spec.schema import Spec
from orchestrator.storage.studies import Protocol
from orchestrator.sweep.request import Request
from widin.core.errors import InputError
from widin.core.hashing import digest_of

SEED_STEP = 100
"""Between repeats. A sweep has at most this many seeds, so no two runs share one."""
LONGEST_NAME, LONGEST_DOMAIN = 50, 30


@dataclass(frozen=True)
class Fold:
    name: str
    domain: str
    repeat: int
    changes: dict[str, Any]
    """To the spec, by dotted key."""


def with_protocol(request: Request, protocol: str | None) -> Request:
    """Raises InputError for a spec that is not valid, or that names no protocol when none is given."""
    own_protocol = read_spec(request.spec, request.assignments)[0].study.protocol
    if protocol and protocol != own_protocol:
        # Published figures are of the spec's own protocol, or of a single sweep.
        return request.with_values({"study.protocol": protocol, "published": None})
    if own_protocol is None:
        raise InputError("Say which folds to run: --protocol leave-one-out, or --protocol each-source.")
    return request


def folds_of(spec: Spec, protocol: Protocol, domains: Sequence[str]) -> list[Fold]:
    """A whole repeat comes before the next, and a fold's name does not depend on how many there are."""
    if len(domains) < 2:
        raise InputError(
            f"A study needs two domains or more, and the data has only '{domains[0]}'. "
            "If its folders are domains, name one of them in data.source.",
            "data.root",
        )

    def fold(domain: str, repeat: int) -> Fold:
        others = [other for other in domains if other != domain]
        word, sources, targets = (
            ("without", others, [domain]) if protocol == "leave-one-out" else ("from", [domain], others)
        )
        name = f"{_short(spec.name, LONGEST_NAME)}-{word}-{_short(domain, LONGEST_DOMAIN)}"
        name += f"-repeat-{repeat + 1}" if repeat else ""
        changes = {
            "name": name,
            "data.source": sources,
            "data.targets": targets,
            "data.split_seed": spec.data.split_seed + repeat,
            "seed": spec.seed + SEED_STEP * repeat,
            "published": None,
        }
        return Fold(name, domain, repeat, changes)

    return [fold(domain, repeat) for repeat in range(spec.study.repeats) for domain in domains]


def _short(text: str, most: int) -> str:
    """Fit for a folder's name. Text that had to change ends in a hash of what it was."""
    plain = re.sub(r"[^\w.+() -]", "_", text).strip()
    return text if plain == text and len(text) <= most else f"{plain[: most - 7]}-{digest_of(text)[:6]}"
