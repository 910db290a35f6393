"""One process computes a stage, and the others that need it wait.

A process writes a claim of its own in the stage's folder, and then lists the folder. Of two that do so at
once, at least one sees the other and steps back. That takes no exclusive write, so it also holds on S3.
A claim only saves work: if a slow holder is taken for dead, both finish and the first output stays.
"""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.stages.store import MANIFEST, StageStore
from orchestrator.storage.heartbeat import every
from orchestrator.storage.lease import Claim
from orchestrator.storage.place import Place

HEARTBEAT_SECONDS = 2.0
EXPIRY_SECONDS = 10.0
SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 1.0
log = logging.getLogger(__name__)


@contextmanager
def claimed(store: StageStore, stage_id: str, workers: int) -> Iterator[bool]:
    """Gives true when the stage is this process's to compute, or false when it is stored.

    Claims count only against those for as many workers. Otherwise a waiter could hold the very CPU that
    the holder's workers are waiting for.
    """
    contest = _Contest(store, stage_id, f"claim-{workers}-")
    while store.remembered(stage_id) is None:
        claim = Claim.mine()
        with _held(claim, store.folder(stage_id) / f"{contest.prefix}{claim.id}.json") as mine:
            if not contest.has_rival(mine) and not contest.over:
                yield True
                return
        contest.wait()
        if contest.over:
            break
    yield False


@contextmanager
def _held(claim: Claim, place: Place) -> Iterator[Place]:
    claim.write(place)
    try:
        with every(HEARTBEAT_SECONDS, lambda: claim.renew(place)):
            yield place
    finally:
        place.discard()


class _Contest:
    """What one process has seen of the others' claims on a stage."""

    def __init__(self, store: StageStore, stage_id: str, prefix: str) -> None:
        self._store, self._stage_id, self.prefix = store, stage_id, prefix
        self._first_seen: dict[tuple[Place, float], float] = {}
        self.over = False
        """The stage was stored at the last look."""

    def has_rival(self, mine: Place | None = None) -> bool:
        files = self._store.folder(self._stage_id).children()
        self.over = (
            any(file.name == MANIFEST for file in files) and self._store.get(self._stage_id) is not None
        )
        claims = [file for file in files if file.name.startswith(self.prefix) and file != mine]
        return not self.over and sum(map(self._is_live, claims)) > 0

    def wait(self) -> None:
        """Pauses are random, so that two who stepped back together do not return together."""
        pause = SHORTEST_PAUSE
        while not self.over:
            time.sleep(pause * random.SystemRandom().uniform(0.2, 1.8))
            if not self.has_rival():
                return
            pause = min(1.3 * pause, LONGEST_PAUSE)

    def _is_live(self, place: Place) -> bool:
        """A claim that has just gone still counts, since its holder may have stored the stage meanwhile."""
        claim = Claim.read(place)
        if claim and not self._first_seen:
            log.warning("%s is being computed by %s", self._stage_id, claim)
        # Silence is timed by this process's clock, since the holder's may differ.
        since = self._first_seen.setdefault((place, claim.renewed if claim else 0), time.monotonic())
        if time.monotonic() - since < EXPIRY_SECONDS and (claim is None or claim.is_running() is not False):
            return True
        place.discard()
        return False
