"""The images that `predict` and `embed` are given."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from orchestrator.console.display import Display
from widin.core.errors import InputError
from widin.data import find_images
from widin.data.build import FAULTS_SHOWN
from widin.data.files import on_skipped
from widin.data.images import Checked, UnreadableImageError, checked
from widin.data.names import as_lines
from widin.data.remarks import on_unread


class ImageFiles:
    """They are listed again for each pass, so there may be any number of them."""

    def __init__(self, places: Sequence[Path]) -> None:
        self._places, self._others = places, list[str]()
        self.total = sum(1 for _ in find_images(places, self._others))

    def batches(self, start: int = 0) -> Iterator[list[Path]]:
        from widin.model.classifier import IMAGES_AT_ONCE

        files = islice(find_images(self._places), start, None)
        return iter(lambda: [*islice(files, IMAGES_AT_ONCE)], [])

    def check(self, advice: str | None, display: Display, start: int = 0) -> None:
        """Before any is classified, so that a bad file cannot end the run after hours. It notes what is not read.

        Without `advice` for them, unreadable files pass.
        """
        shown: list[str] = []
        unread: list[tuple[str, str]] = []
        total, done, count = self.total - start, 0, 0
        with ThreadPoolExecutor() as pool, display.counting(f"Checking {total:,} images") as advance:
            for batch in self.batches(start):
                for file, facts in zip(batch, pool.map(_checked, batch), strict=True):
                    if isinstance(facts, str):
                        shown, count = [*shown, facts][:FAULTS_SHOWN], count + 1
                    elif facts.unread:
                        unread.append((str(file), facts.unread))
                advance(done := done + len(batch), total)
        if count and advice:
            raise InputError(f"{count:,} image(s) cannot be read:{as_lines(shown, count)}\n{advice}")
        for note in (*on_skipped(self._others), *on_unread(unread)):
            display.say(f"Note: {note}")


def _checked(file: Path) -> Checked | str:
    try:
        return checked(file)
    except UnreadableImageError as error:
        return str(error)
