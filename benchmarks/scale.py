"""iNaturalist's shape against a tenth of it, and the driver's cost at trial 1,000."""

import json
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import torch

from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.scratch import scratch_folder
from widin.core.pictures import Pictures
from widin.core.stage import Context, Tensors
from widin.data import DataConfig, build_index
from widin.model.layers import unit
from widin.model.towers import EMBED
from widin.recipe.training import HeadLoss, HeadSettings
from widin.training.disentangling import DISENTANGLE

IMAGES, WIDTH, CLASSES = 437_513, 512, 8_142
ADDED = 5
TRIALS, LAST_TRIALS = 1_000, 50
Result = TypeVar("Result")


def run() -> dict[str, Any]:
    from benchmarks.support.ours import idle_search

    sizes = []
    for images in (IMAGES // 10, IMAGES):
        with scratch_folder() as folder:
            _in_new_process(_write, folder, images)
            trained = _in_new_process(_index_and_train, folder, images)
            sizes.append(trained | _in_new_process(_embed_and_join, folder, images))
    with scratch_folder() as folder:
        ends = idle_search(folder, TRIALS).ends
    tenth, full = sizes
    return {
        "ratio": (full["index_seconds"] + full["head_seconds"])
        / (tenth["index_seconds"] + tenth["head_seconds"]),
        **full,
        **{f"tenth_{name}": figure for name, figure in tenth.items()},
        "driver_cpu_seconds_at_trial_1000": (ends[-1][1] - ends[-1 - LAST_TRIALS][1]) / LAST_TRIALS,
        "seconds_at_trial_1000": (ends[-1][0] - ends[-1 - LAST_TRIALS][0]) / LAST_TRIALS,
    }


def _in_new_process(work: Callable[[Path, int], Result], folder: Path, images: int) -> Result:
    """So that the peak memory is this work's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, folder, images).result()


def _write(folder: Path, images: int) -> None:
    """Distinct images of two pixels in iNaturalist's layout, and random stored embeddings for them."""
    for label in range(CLASSES):
        (folder / "data" / str(label)).mkdir(parents=True)
    for split, numbers in (("train", range(images)), ("val", range(images, images + images // 20))):
        for number in numbers:
            (folder / f"data/{number % CLASSES}/{number}.ppm").write_bytes(
                b"P6 2 1 255 " + number.to_bytes(6)
            )
        listing = {
            "images": [{"id": number, "file_name": f"{number % CLASSES}/{number}.ppm"} for number in numbers],
            "annotations": [{"image_id": number, "category_id": number % CLASSES} for number in numbers],
        }
        (folder / f"data/{split}2018.json").write_text(json.dumps(listing))
    store = StageStore(Place.parse(folder / "runs"))
    store.put("features", {"x": unit(torch.randn(images, WIDTH))}, 0)
    store.put("words", {"worded": unit(torch.randn(1, images, WIDTH))}, 0)


def _index_and_train(folder: Path, images: int) -> dict[str, float]:
    """A first index, which reads every file, and one epoch of WIDIn's head on all the images."""
    began = time.perf_counter()
    index = build_index(DataConfig(layout="lists", root=folder / "data"), None, folder / "cache")
    indexed = time.perf_counter()
    store = StageStore(Place.parse(folder / "runs"))
    Pipeline(store, InProcess(torch.device("cpu")), float("inf")).run(
        DISENTANGLE,
        features=store.get("features"),
        words=store.get("words"),
        labels=torch.arange(images) % len(index.classes),
        anchors=unit(torch.randn(1, CLASSES, WIDTH)),
        misaligned=False,
        parts=("disentangler", "classifier"),
        coupled=False,
        settings=HeadSettings(epochs=1, batch_size=512),
        loss=HeadLoss(),
        seed=0,
    )
    return {
        "index_seconds": indexed - began,
        "head_seconds": time.perf_counter() - indexed,
        "peak_gb": peak_gb(),
    }


def _embed_and_join(folder: Path, images: int) -> dict[str, float]:
    """Shards, lists and joins all but a few of the images, and then all. Random rows stand in for a tower's."""
    index = build_index(DataConfig(layout="lists", root=folder / "data"), None, folder / "cache")
    train, storage, embedded = index.of_sources("train"), Place.parse(folder / "embedded"), []

    def compute(context: Context, pictures: Pictures) -> Tensors:
        embedded.append(len(pictures))
        return {"x": unit(torch.randn(len(pictures), WIDTH)), "length": torch.ones(len(pictures), 1)}

    def seconds_to_embed(pictures: Pictures) -> float:
        began = time.perf_counter()
        pipeline = Pipeline(StageStore(storage), InProcess(torch.device("cpu")), float("inf"))
        pipeline.run(replace(EMBED, compute=compute), pictures=pictures)
        return time.perf_counter() - began

    figures = {
        "join_seconds": seconds_to_embed(train.take(range(ADDED, len(train)))),
        "join_peak_gb": peak_gb(),
    }
    embedded.clear()
    return figures | {
        "join_again_seconds": seconds_to_embed(train),
        "join_again_peak_gb": peak_gb(),
        f"embedded_after_adding_{ADDED}": sum(embedded),
        "stored_files": len(storage.files()),
    }


def peak_gb() -> float:
    """It counts the pages of mapped files too, which the system can take back."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
