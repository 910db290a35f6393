"""The rows of `adapt` in the shifts benchmark. It adapts to the pool, and is scored on the other half."""

import csv
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from PIL import Image

import orchestrator
import widin
from benchmarks.support.shift_sets import ShiftSet
from orchestrator.adapt.embedding import embed_new
from orchestrator.adapt.images import read_images
from orchestrator.console.display import Display
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.scratch import scratch_folder
from widin.adaptation.adapting import temperature_of
from widin.adaptation.pool import Pool
from widin.adaptation.sure import scores_of
from widin.model.layers import unit
from widin.model.scores import percent
from widin.model.towers import EMBED

THIRDS, WANTED, ASKED_FOR_A_CUT = 3, 90, 60
MANY = 100_000


def adapt_rows(images: ShiftSet) -> dict[str, float]:
    """Accuracies, but for the thirds, which are points over the sweep's model on the classes that are present."""
    sweep, pool = orchestrator.open_sweep(images.sweep), images.folder / "pool"
    test = _TestHalf(images)
    classes = test.classes
    with scratch_folder() as scratch:

        def adapted(name: str, folders: Any = pool, **options: Any) -> dict[str, Any]:
            return sweep.adapt(folders, output=scratch / name, tracking_uri="none", **options)

        def right(found: dict[str, Any]) -> torch.Tensor:
            return test.answers(found["model"])[0]

        first = adapted("labelled", ask=2 * len(classes))
        rows: dict[str, Any] = {"sweep": percent(test.original), "no labels": percent(right(first))}
        rows["training shares"] = percent(right(adapted("shares", shares="training")))
        order, thirds = random.Random(0).sample(range(len(classes)), len(classes)), []
        for start in range(THIRDS):
            present = (2 * order)[start * len(order) // THIRDS :][: round(len(order) / THIRDS)]
            among = torch.isin(test.labels, torch.tensor(present))
            found = adapted("third", [pool / classes[label] for label in present])
            thirds.append(percent(right(found)[among]) - percent(test.original[among]))
        rows |= {"a third present": fmean(thirds), "worst third": min(thirds)}

        more = max(1, ASKED_FOR_A_CUT - 2 * len(classes))
        second = adapted("labelled", labels=_filled_in(first), ask=more)
        rows["two labels a class"] = percent(right(second))
        third = adapted("labelled", labels=_filled_in(second), accuracy=WANTED)
        correct, sure = test.answers(third["model"])
        if third["sure"]["min_score"] is not None and sure.any():
            rows |= {"sure": percent(sure), "right when sure": percent(correct[sure])}
        return rows | {
            f"{ASKED_FOR_A_CUT} labels": percent(correct),
            "its own estimate": third["check"]["adapted"]["accuracy"],
        }


def many_images(images: ShiftSet) -> dict[str, float]:
    """The command on MANY tiny files, whose stored embeddings are the test half's with noise."""
    test, model = _TestHalf(images), widin.load(images.sweep).opened.model
    with scratch_folder() as scratch:
        sweep = shutil.copytree(images.sweep, scratch / "runs/sweeps/many")
        (scratch / "new").mkdir()
        for number in range(MANY):
            Image.frombytes("L", (2, 2), number.to_bytes(4)).save(scratch / f"new/{number}.png")
        pictures = read_images([scratch / "new"], None, lambda done, total: None).pictures
        rows, generator = torch.arange(MANY) % len(test.labels), torch.Generator().manual_seed(0)
        for member, output in zip(model.members, test.embedded, strict=True):
            x = output["x"][rows]
            x = unit(x + x.std(0) * torch.randn(x.shape, generator=generator))
            stage_id = EMBED.id({"pictures": pictures, "tower": member.tower})
            StageStore(Place.parse(scratch / "runs")).put(
                stage_id, {"x": x, "length": output["length"][rows]}, 0
            )
        labels = (f"{pictures.paths[at]},{test.classes[test.labels[rows[at]]]}" for at in range(100))
        (scratch / "labels.csv").write_text("\n".join(["path,label", *labels]))
        command = [sys.executable, "-m", "orchestrator", "adapt", str(sweep), "new", "--output", "adapted"]
        began = time.monotonic()
        process = subprocess.Popen(
            [*command, "--labels", "labels.csv", "--accuracy", "90", "--ask", "100"],
            cwd=scratch,
            stdout=sys.stderr,
            env=os.environ | {"XDG_CACHE_HOME": str(scratch / "cache")},
        )
        _, status, used = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, command)
        return {
            "seconds": time.monotonic() - began,
            "cpu_seconds": used.ru_utime + used.ru_stime,
            "peak_gigabytes": used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        }


class _TestHalf:
    """It is embedded once, since every adapted model has the sweep's towers."""

    def __init__(self, images: ShiftSet) -> None:
        sweep, model = SweepFolder.open(str(images.sweep)), widin.load(images.sweep)
        pictures = read_images([images.folder / "data/test"], None, lambda done, total: None).pictures
        self.classes = model.classes
        self.labels = torch.tensor([model.classes.index(Path(path).parent.name) for path in pictures.paths])
        with Display() as display:
            self.embedded = embed_new(sweep, model.opened, pictures, sweep.place, None, display)
        self.original = self.answers(str(images.sweep))[0]

    def answers(self, folder: str) -> tuple[torch.Tensor, torch.Tensor]:
        """For each image, whether the saved model is right, and whether it is sure."""
        opened = widin.load(folder).opened
        assert opened.calibration
        pool = Pool.of(opened.model, temperature_of(opened), self.embedded)
        sure = opened.calibration.fitted.passed(
            scores_of(pool.logits), opened.calibration.distances_of_many(pool.embeddings)
        )
        return pool.logits.argmax(1) == self.labels, sure


def _filled_in(found: dict[str, Any]) -> Path:
    """With the data set's own labels, which are the images' folders."""
    table = Path(found["asked"]["table"])
    header, *rows = csv.reader(table.read_text(encoding="utf-8-sig").splitlines())
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [header, *([path, Path(path).parent.name, *rest] for path, _, *rest in rows)]
        )
    return table
