"""Random images and a random CLIP, which cost a search the same as real ones."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from benchmarks.support.stock_tune import Space, Work
from orchestrator.runtime.placement import Share
from orchestrator.search.trial import TrialKit
from orchestrator.spec.document import to_yaml
from orchestrator.spec.plan import Plan, make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from widin.core.graph import Computation
from widin.methods.ensemble import Ensemble
from widin.model.towers import embed

CLASSES = ("cat", "dog", "owl", "fox", "bee", "ant", "elk", "hen", "pig", "yak")
TINY_TEXT = {"width": 32, "heads": 4, "layers": 1}
VIT_B_TEXT = {"width": 512, "heads": 8, "layers": 12}
PROMPT_POSITIONS = 7
"""The length of "the image of a cat", with its start and end tokens."""
IDLE_SPACE = {"tip_adapter.alpha": [0.1, 10], "tip_adapter.beta": [0.1, 10]}


def random_workload(folder: Path, train_images: int, text: dict[str, int]) -> dict[str, Any]:
    """The `data` and `encoders` of a spec. The image tower is tiny: its embeddings are stored beforehand.

    Under `precision: auto`, a sweep on a processor with bf16 would embed them again, and a baseline would not.
    """
    random = np.random.default_rng(0)
    for split, count in (("train", train_images), ("val", 100), ("test", 10)):
        for number in range(count):
            path = folder / "images" / split / CLASSES[number % len(CLASSES)] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path)
    return {
        "data": {"root": str(folder / "images")},
        "encoders": {"image": random_clip(folder / "clip", text), "precision": "fp32"},
    }


def random_clip(folder: Path, text: dict[str, int]) -> str:
    """Saves one, and gives its name."""
    from open_clip import CLIP

    vision = {"image_size": 32, "patch_size": 8, "width": 64, "layers": 1}
    model = {"embed_dim": text["width"], "vision_cfg": vision, "text_cfg": text, "quick_gelu": True}
    folder.mkdir()
    torch.manual_seed(0)
    save_file(CLIP(**model).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": model}))
    return f"open_clip:{folder}"


def idle_workload(folder: Path, trials: int) -> dict[str, Any]:
    """One trial at a time, each with next to no work: it builds a Tip-Adapter, scores it and stores the scores."""
    search = {"trials": trials, "concurrency": 1, "space": log_uniform(IDLE_SPACE)}
    return random_workload(folder, 20, TINY_TEXT) | {"method": "tip_adapter", "search": search}


def log_uniform(space: Space) -> dict[str, Any]:
    return {key: {"loguniform": bounds} for key, bounds in space.items()}


def prepared(folder: Path, spec: dict[str, Any]) -> tuple[Plan, Place]:
    """The plan, and a storage that holds its embeddings and anchors."""
    brief = {"compare": {"baselines": [], "seeds": 1}}
    folder.mkdir(exist_ok=True)
    (folder / "benchmark.yaml").write_text(to_yaml(brief | spec))
    plan, storage = make_plan(*read_spec(str(folder / "benchmark.yaml"))), Place.parse(folder / "runs")
    pipeline = Pipeline(StageStore(storage), InProcess(torch.device("cpu")), float("inf"))
    lab, compute = plan.ensembles[0].labs[0], Computation(pipeline)
    embed(pipeline, compute(lab.tower), *([eval_set.pictures] for eval_set in plan.eval_sets.values()))
    compute(lab.anchors())
    compute(lab.features)
    for step in plan.ensembles[0].steps:
        if step.stage.heavy:  # A method may embed views of its own.
            compute(step)
    return plan, storage


def objective_of(plan: Plan, storage: Place) -> Work:
    """A trial's training and validation on one thread, with none of our search around them."""
    settings, task, eval_sets, selection = plan.spec.ensemble, plan.task, plan.eval_sets, plan.selection
    store = StageStore(storage)

    def objective(params: dict[str, Any]) -> float:
        torch.set_num_threads(1)
        pipeline = Pipeline(store, InProcess(torch.device("cpu")), float("inf"))
        model = Ensemble(settings.with_values(params), task).fit(pipeline)
        return selection.judge(pipeline, lambda _: model, task, eval_sets).objective

    return objective


def kit_of(plan: Plan, storage: Place, share: Share) -> TrialKit:
    """What one trial needs, to run it without our Tuner."""
    return TrialKit.of(plan, plan.task, StageStore(storage), share)
