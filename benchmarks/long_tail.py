"""The long-tail peers' peak memory in GB, at iNaturalist's shape."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from typing import Any

import torch

from benchmarks.scale import CLASSES, IMAGES, WIDTH, peak_gb
from orchestrator.runtime.overrides import attribute
from widin.core.stage import Context, MemoryRunner, under
from widin.methods import tsc, vl_ltr
from widin.model.layers import Layer, unit
from widin.recipe.methods import ContrastSettings, DecoupledSettings, VlLtrSettings
from widin.training import loop
from widin.training.batch import Batch
from widin.training.decoupling import REBALANCE, UNBALANCED

STEPS, SENTENCES = 20, 10


def run() -> dict[str, float]:
    """tau_norm needs only the first step of crt."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return {name: pool.submit(_peak, name).result() for name in ("crt", "lws", "tsc", "vl_ltr")}


def _peak(method: str) -> float:
    """All the embeddings are in memory, and each stage is cut short after a few steps, which all need the same."""
    runner, x = MemoryRunner(Context(torch.device("cpu"))), torch.randn(IMAGES, WIDTH)
    x /= x.norm(dim=1, keepdim=True)
    labels, every_batch = torch.arange(IMAGES) % CLASSES, loop._batches
    data: dict[str, Any] = {"embeddings": {"x": x}, "labels": labels, "classes": CLASSES, "seed": 0}

    def first_batches(*arguments: Any, **options: Any) -> Iterator[Batch]:
        yield from islice(every_batch(*arguments, **options), STEPS)

    with attribute(loop, "_batches", first_batches):
        if method == "vl_ltr":
            texts, counts = unit(torch.randn(CLASSES * SENTENCES, WIDTH)), [SENTENCES] * CLASSES
            settings = VlLtrSettings(epochs=1)
            given: dict[str, Any] = {"texts": texts, "counts": counts, "settings": settings, "seed": 0}
            Layer(
                "guided", under("head", runner.run(vl_ltr.GUIDED, features={"x": x}, labels=labels, **given))
            )(x[:1024])
            return peak_gb()
        if method == "tsc":
            trained = runner.run(tsc.CONTRAST, settings=ContrastSettings(epochs=1), **data)
            tsc.matched(torch.randn(CLASSES, WIDTH), trained["targets"])
        else:
            trained = runner.run(UNBALANCED, settings=DecoupledSettings(epochs=1), **data)
        learn = "scales" if method == "lws" else "weights"
        runner.run(REBALANCE, trained=trained, learn=learn, settings=DecoupledSettings(epochs=1), **data)
    return peak_gb()
