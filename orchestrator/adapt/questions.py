"""`to-label.csv` and `label.html`: the images that a person is asked to label."""

import csv
import hashlib
import io
from collections.abc import Mapping, Sequence
from itertools import count

from pydantic import BaseModel

from orchestrator.adapt.images import NewImages
from orchestrator.adapt.labels import GUESS, NO_CLASS, PICKED
from orchestrator.report.exhibits import thumbnail
from orchestrator.report.rendering import render
from orchestrator.report.spreadsheet import as_text
from orchestrator.storage.place import Place, in_parallel
from widin.core.hashing import digest_of

PICTURE_SIDE = 640
HEADER = ["path", "label", GUESS, PICKED]


class Questions(BaseModel):
    table: str
    page: str
    """Names in the output folder."""
    written: str
    """The SHA-256 of the table as it was written, with no label in it."""
    images: list[str]
    """Their digests."""

    def filled_in(self, output: Place) -> bool:
        file = output / self.table
        return file.exists() and hashlib.sha256(file.read()).hexdigest() != self.written


def write_questions(
    output: Place,
    earlier: Sequence[Questions],
    images: NewImages,
    picked: Mapping[int, str],
    guesses: Sequence[int],
    classes: Sequence[str],
) -> Questions:
    """`picked` says why each image is asked for, by position. `guesses` holds every image's predicted class."""
    positions = sorted(picked)  # The two kinds are mixed, so that whoever stops half way has labelled both.
    rows = [[images.path(at), "", as_text(classes[guesses[at]]), picked[at]] for at in positions]
    text = io.StringIO()
    csv.writer(text).writerows([HEADER, *rows])
    content = text.getvalue().encode()
    if not content.isascii():  # Without the mark, Excel reads another encoding.
        content = text.getvalue().encode("utf-8-sig")
    table, page = _free_names(output, earlier)
    digests = [images.pictures.digests[at] for at in positions]
    pictures = in_parallel(lambda at: thumbnail(images.pictures, at, PICTURE_SIDE), positions)
    data = {
        "store": f"widin-labels-{digest_of(digests, list(classes))[:16]}",
        "table": table,
        "header": HEADER,
        "rows": rows,
        "pictures": pictures,
        "classes": [{"name": name, "cell": as_text(name)} for name in classes],
        "noClass": NO_CLASS,
    }
    (output / page).write(render("label.html", data=data))
    (output / table).write(content)
    return Questions(table=table, page=page, written=hashlib.sha256(content).hexdigest(), images=digests)


def _free_names(output: Place, earlier: Sequence[Questions]) -> tuple[str, str]:
    """The first that replace nothing but an untouched table of ours."""
    untouched = {questions.table for questions in earlier if not questions.filled_in(output)}
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    suffix = next(
        suffix
        for suffix in suffixes
        if f"to-label{suffix}.csv" in untouched or not (output / f"to-label{suffix}.csv").exists()
    )
    return f"to-label{suffix}.csv", f"label{suffix}.html"
