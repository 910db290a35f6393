"""An easy data set and tiny models, on which any recipe can be fitted in this process."""

import json
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product
from pathlib import Path

import pyarrow.compute as pc
import pytest
import torch
from PIL import Image

from orchestrator.spec.plan import make_plan, read_spec
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from tests.support.datasets import picture, save
from tests.support.detectors import tiny_owlvit
from tests.support.models import tiny_bert, tiny_clip, tiny_resnet, tiny_vit
from widin.core.settings import assign
from widin.core.stage import Context, MemoryRunner
from widin.cropping import resolve_detector
from widin.data import DataConfig, ImageSet, build_index
from widin.encoders import resolve
from widin.evaluation.calibrating import calibrate, calibration_sets
from widin.evaluation.selection import RULES, eval_set_of
from widin.fitting.lab import Task
from widin.methods import METHODS
from widin.methods.recipe import Recipe
from widin.model.folder import save as save_model
from widin.model.towers import embed

CPU = torch.device("cpu")
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
# ImageNet has them too, so that a published classifier can be cut down to them.
CLASSES = ("goldfish", "ostrich", "tench")
COLOURS = dict(zip(CLASSES, ("red", "lime", "blue"), strict=True))
QUICK = {
    "prompts.sets": {"plain": ["the image of {a} {class}"], "two": ["{a} {class}", "the {class} in red"]},
    "align.epochs": 3,
    "projector.epochs": 1,
    "head.epochs": 3,
    "head.lr": 0.01,
    "lads.epochs": 2,
    "tip_adapter_f.epochs": 2,
    **{f"{name}.views": 2 for name in ("tip_adapter", "tip_adapter_f")},
    "linear_probe.iterations": 10,
    **{f"{name}.epochs": 2 for name in ("coral", "group_dro", "crt", "tau_norm", "lws", "tsc", "vl_ltr")},
    **{f"{name}.balanced_epochs": 2 for name in ("crt", "lws", "tsc")},
}


def nested(values):
    tree = {}
    for key, value in values.items():
        assign(tree, key, deepcopy(value))
    return tree


def pipeline_in(folder, checkpoint_seconds=60):
    return Pipeline(StageStore(Place.parse(folder)), InProcess(CPU), checkpoint_seconds)


@dataclass
class Recording:
    """A runner that notes each stage that it is asked for."""

    runner: object
    calls: list = field(default_factory=list)

    def run(self, stage, /, workers=1, **inputs):
        self.calls.append((stage, inputs))
        return self.runner.run(stage, workers, **inputs)

    def run_each(self, stage, jobs):
        return [self.run(stage, **inputs) for inputs in jobs]

    def keys(self, *names):
        return [stage.key(inputs) for stage, inputs in self.calls if not names or stage.name in names]

    def last(self, name):
        return next(call for call in reversed(self.calls) if call[0].name == name)


@dataclass
class Workshop:
    folder: Path
    memory: MemoryRunner = field(default_factory=lambda: MemoryRunner(Context(CPU)))
    _towers: dict = field(default_factory=dict)
    _detectors: dict = field(default_factory=dict)

    @cached_property
    def data(self):
        """Each class has a colour of its own, which even a random tower sees."""
        for domain, (label, colour), number in product(("photo", "sketch"), COLOURS.items(), range(14)):
            image = Image.blend(picture(label, domain, number), Image.new("RGB", (32, 32), colour), 0.4)
            save(image, self.folder / "data" / domain / label / f"{number}.png")
        return self.folder / "data"

    @cached_property
    def index(self):
        return build_index(DataConfig(root=self.data, source="photo"))

    @cached_property
    def both_as_sources(self):
        return build_index(DataConfig(root=self.data, source=["photo", "sketch"]))

    @cached_property
    def collages(self):
        """A table of images that have one class or two, side by side."""
        rows = ["path,label,domain"]
        sets = [*combinations(CLASSES, 1), *combinations(CLASSES, 2)]
        for domain, labels, number in product(("photo", "sketch"), sets, range(10)):
            image = picture("-".join(labels), domain, number)
            for at, label in enumerate(labels):
                half = (16 * ((at + number) % 2), 0, 16 * ((at + number) % 2) + 16, 32)
                image.paste(
                    Image.blend(image.crop(half), Image.new("RGB", (16, 32), COLOURS[label]), 0.8), half
                )
            save(image, self.folder / "collages" / (name := f"{len(rows)}.png"))
            rows.append(f"{name},{';'.join(labels)},{domain}")
        (self.folder / "collages/labels.csv").write_text("\n".join(rows))
        return {"root": str(self.folder / "collages"), "source": "photo", "multi_label": True}

    @cached_property
    def clip(self):
        return tiny_clip(self.folder / "clip")

    @cached_property
    def vit(self):
        return tiny_vit(self.folder / "vit")

    @cached_property
    def bert(self):
        return tiny_bert(self.folder / "bert")

    @cached_property
    def resnet(self):
        return tiny_resnet(self.folder / "resnet", classes=1000)

    @cached_property
    def owlvit(self):
        return tiny_owlvit(self.folder / "owlvit")

    @cached_property
    def stored(self):
        """A runner whose stages all tests share."""
        return pipeline_in(self.folder / "storage")

    @cached_property
    def eval_set(self):
        """The source's images that no training sees."""
        held_out = (pc.field("domain") == "photo") & (pc.field("split") != "train")
        return eval_set_of(ImageSet(self.index.table.filter(held_out), self.index.root))

    def spec(self, folder, changes=None, **options):
        """Writes a spec of these data and models, and reads it."""
        tree = {"data": {"root": str(self.data), "source": "photo"}, "encoders.image": self.clip}
        (file := folder / "tiny.yaml").write_text(json.dumps(nested(tree | (changes or {}))))
        return read_spec(str(file), **options)

    def plan(self, folder, changes=None, **options):
        return make_plan(*self.spec(folder, changes, **options))

    def separate_towers(self, mode="linear"):
        return {"encoders.image": self.vit, "encoders.text": self.bert, "align.mode": mode}

    def recipe(self, changes=None):
        return Recipe.model_validate(nested({"encoders.image": self.clip, **QUICK, **(changes or {})}))

    def task(self, recipe):
        if recipe.encoders not in self._towers:
            self._towers[recipe.encoders] = resolve(recipe.encoders)
        if recipe.cropping.guide == "detector" and recipe.cropping.detector not in self._detectors:
            self._detectors[recipe.cropping.detector] = resolve_detector(recipe.cropping.detector)
        index = self.both_as_sources if METHODS[recipe.method].several_sources else self.index
        train = index.of_sources("train")
        return Task(
            train,
            index.classes,
            index.names,
            index.sources,
            index.targets,
            self._towers,
            self._detectors,
            "fp32",
        )

    def fit(self, changes=None, runner=None, rungs=None):
        recipe = self.recipe(changes)
        recipe.check(task := self.task(recipe))
        return recipe.fit(task, runner or self.stored, rungs)

    def save_calibrated(self, folder, changes=None, classes=CLASSES, runner=None):
        """As a sweep saves its winner."""
        recipe, runner = self.recipe({"method": "linear_probe", **(changes or {})}), runner or self.stored
        for member in recipe.mixed:
            task = self.task(member)
        model = recipe.fit(task, runner, None)
        sets = calibration_sets(self.index, recipe.restyle, RULES["source_val"])
        calibration = calibrate(runner, model, sets, [one.lab(task, runner) for one in recipe.mixed])
        save_model(model, classes, folder, {}, calibration=calibration)
        return folder

    @cached_property
    def saved_model(self):
        return self.save_calibrated(self.folder / "saved-model")

    def recorded(self, changes=None, rungs=None):
        recording = Recording(self.stored)
        self.fit(changes, recording, rungs)
        return recording

    def lab(self, changes=None):
        recipe = self.recipe(changes)
        return recipe.lab(self.task(recipe), self.stored)

    def logits(self, model):
        """[N, C] on the evaluation set's whole images."""
        (found,) = embed(self.stored, model.tower, [self.eval_set.pictures])
        return model.head(found["x"] * found["length"])

    def accuracy(self, model):
        return 100 * (self.logits(model).argmax(1) == self.eval_set.labels).double().mean().item()
