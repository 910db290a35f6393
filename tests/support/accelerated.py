"""Whole recipes on a device, from fitting to a saved model's predictions.

As a program, it runs them on the CPU and on the simulated accelerator, and writes what came of each.
"""

import json
import sys
import tempfile
import traceback
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

import widin
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from tests.support.detectors import tiny_owlv2
from tests.support.encoder_zoo import ZOO
from tests.support.workshop import CLASSES, CPU, Computed, Workshop
from widin.core.graph import Computation
from widin.core.stage import Context, MemoryRunner
from widin.data import DataConfig, build_index
from widin.evaluation.mixing import weigh
from widin.evaluation.probing import probe_figures
from widin.evaluation.selection import Selection
from widin.evaluation.speed import SPEED
from widin.methods.ensemble import Ensemble
from widin.model.folder import save
from widin.model.kinds import SEVERAL_CLASSES
from widin.model.layers import Layer
from widin.model.scoring import EvalSet, score
from widin.model.towers import embed
from widin.recipe.methods import METHODS
from widin.recipe.rules import RULES

FINETUNE = {"align.mode": "finetune", "align.epochs": 2, "align.batch_size": 16}
SEPARATE = {"encoders.image": "vit", "encoders.text": "sentence_bert", "align.mode": "linear"}
DETECTOR = {"method": "zero_shot", "cropping.guide": "detector", "cropping.top_k": 2}
# A model is named by its kind in MODELS.
MODELS = {kind: specimen.build for kind, specimen in ZOO.items()} | {"owlv2": tiny_owlv2}
RECIPES = {name: {"method": name} for name in METHODS} | {
    "supervised": {"method": "supervised", "encoders.image": "supervised"},
    "separate towers": SEPARATE | {"loss.instance_kind": "supervised", "loss.logit_adjustment": 1.0},
    "joint schedule": {
        "widin.schedule": "projector+disentangler",
        "projector.epochs": 2,
        "prompts.use": "two",
        "prompts.combine": "misaligned",
        "loss.feature_kind": "direction",
        "head.adapter": True,
    },
    "classified from words": {"widin.classify_from": "worded", "encoders.wording": "stock"},
    "open_clip": {"encoders.image": "open_clip"},
    "siglip": {"encoders.image": "siglip"},
    "mae": {"encoders.image": "mae", "method": "linear_probe"},
    "fine-tuning": SEPARATE | FINETUNE | {"encoders.image": "dinov2", "encoders.image_size": 48},
    "fine-tuning in micro-batches": FINETUNE
    | {"encoders.image": "timm_resnet", "method": "linear_probe"}
    | {"align.micro_batch": 8, "align.batch_norm": "train"},
    "bf16": FINETUNE | {"encoders.precision": "bf16", "projector.precision": "bf16"},
    "cropping by OWL-ViT": DETECTOR | {"cropping.detector": "detector"},
    "cropping by OWLv2": DETECTOR | {"cropping.detector": "owlv2", "cropping.augment": "multi_margin"},
    "a single pass": DETECTOR | {"cropping.detector": "detector", "cropping.passes": "single"},
    "random crops": {"method": "zero_shot", "cropping.augment": "random", "cropping.crops": 2},
}
MARGINS = "widin.training.probe.class_margins"
# Each is harmless on the CPU, and is planted in the linear probe.
FAULTS = {
    "two devices": patch.object(Layer, "to", lambda layer, device: layer),
    "float64": patch(MARGINS, lambda labels, count, _: (0 * labels[:count].double()).float()),
    "generator": patch(
        MARGINS, lambda labels, count, _: labels.new_ones(count).random_(1, generator=torch.Generator())
    ),
    "NumPy": patch(MARGINS, lambda labels, count, _: 0 * int(labels.numpy()[0])),
    "no kernel": patch(MARGINS, lambda labels, count, _: 0 * labels.mode().values),
}


def confidences(workshop, changes, device):
    """On held-out images, as the sweep scores them and as the saved model predicts them."""
    runner, eval_set = MemoryRunner(Context(device)), workshop.eval_set
    model = workshop.fit(changes, runner, pauses=True)
    (scores,) = score(runner, model, [eval_set])
    with tempfile.TemporaryDirectory() as folder:
        save(model, CLASSES, Path(folder), {})
        predictions = widin.load(folder, str(device)).predict(eval_set.pictures.files())
    return scores.confidence.tolist() + [one.score for one in predictions]


def probes(workshop, changes, device):
    runner, ensemble, eval_set = MemoryRunner(Context(device)), workshop.ensemble(changes), workshop.eval_set
    lab = Computed(ensemble.labs[0], Computation(runner))
    held_out = embed(runner, lab.tower, [eval_set.pictures])[0], eval_set.labels
    heads, tests = ensemble.representations(runner), {"photo": held_out}
    return list(probe_figures(runner, heads, (lab.embeddings, lab.labels), tests, ["photo"], 0).values())


def calibrated_mix(workshop, changes, device):
    runner, members = (
        MemoryRunner(Context(device)),
        [{"weight": 1}, {"weight": 1, "changes": {"encoders.image": workshop.vit}}],
    )
    with tempfile.TemporaryDirectory() as folder:
        workshop.save_calibrated(Path(folder), {"members": members}, runner=runner)
        (answers,) = widin.load(folder, str(device)).answer_all(workshop.eval_set.pictures.files())
    singles = [
        workshop.ensemble({"method": "linear_probe"} | member.get("changes", {})) for member in members
    ]
    fitted = [(single.labs[0], single.fit(runner).members[0]) for single in singles]
    weights = weigh(
        runner, fitted, {"val": workshop.eval_set}, [1, 1], [1, 1], 2, Selection(RULES["balanced_val"])
    )
    size = runner.run(SPEED, tower=fitted[0][1].tower, pictures=workshop.eval_set.pictures, hardware="")[
        "bytes"
    ]
    return [*answers.probabilities.flatten().tolist(), *weights, size.item()]


def validation_curves(workshop, changes, device):
    with tempfile.TemporaryDirectory() as folder:
        runner = Pipeline(StageStore(Place.parse(folder)), InProcess(device), 60)
        recipe = workshop.recipe({"blend": {"zero_shot": 0.5, "check_names": True}})
        Ensemble(recipe, replace(workshop.task(recipe), validation=workshop.eval_set)).fit(runner)
        curves = runner.curves()
    return [value for stage in ("word", "head") for _, value in curves[f"{stage}/val_loss"]]


def several_objects(workshop, changes, device):
    runner, index = MemoryRunner(Context(device)), build_index(DataConfig(**workshop.collages))
    task = replace(workshop.task(workshop.recipe()), train=index.of_sources("train"), kind=SEVERAL_CLASSES)
    models = [
        Ensemble(workshop.recipe({"method": name}), task).fit(runner) for name in ("widin", "linear_probe")
    ]
    return [
        value
        for one in models
        for value in score(runner, one, [EvalSet.of(index.of_sources("val"))])[0].loss.tolist()
    ]


OTHERS = (several_objects, probes, calibrated_mix, validation_curves)


def main(folder):
    from tests.support import accelerator

    torch.set_num_threads(1)
    workshop = Workshop(folder)
    models = {"supervised": workshop.resnet, "detector": workshop.owlvit}

    def with_models(changes):
        keys = [key for key in ("encoders.image", "encoders.text", "cropping.detector") if key in changes]
        for kind in {changes[key] for key in keys} - models.keys():
            models[kind] = MODELS[kind](folder / "models" / kind)
        return changes | {key: models[changes[key]] for key in keys}

    def outcome(run, changes, fault=None):
        with fault or nullcontext():
            found = {"expected": run(workshop, with_models(changes), CPU)}
            accelerator.operations.clear()
            try:
                found["found"] = run(workshop, with_models(changes), accelerator.DEVICE)
            except Exception:
                found["error"] = traceback.format_exc()
        return found | {"operations": accelerator.operations.total()}

    outcomes = {name: outcome(confidences, changes) for name, changes in RECIPES.items()}
    outcomes |= {run.__name__: outcome(run, {}) for run in OTHERS}
    adjusted = RECIPES["linear_probe"] | {
        "loss.logit_adjustment": 1e-30
    }  # It has margins, which change no sum.
    outcomes |= {name: outcome(confidences, adjusted, fault) for name, fault in FAULTS.items()}
    (folder / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
