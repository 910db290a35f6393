"""An easy data set and tiny models, on which any recipe can be fitted in this process."""

import json
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, product
from pathlib import Path

import pyarrow.compute as pc
import pytest
import torch
from PIL import Image

from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.stages.pipeline import InProcess, Pipeline
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from tests.support.datasets import picture, save
from tests.support.detectors import tiny_owlvit
from tests.support.models import tiny_bert, tiny_clip, tiny_resnet, tiny_vit
from widin.core.graph import Computation, Node
from widin.core.settings import assign
from widin.core.stage import Context, MemoryRunner
from widin.cropping import resolve_detector
from widin.data import DataConfig, ImageSet, build_index
from widin.encoders import resolve
from widin.evaluation.calibrating import calibrate, calibration_sets
from widin.evaluation.selection import Selection
from widin.fitting.lab import Task
from widin.methods import method_of
from widin.methods.ensemble import Ensemble
from widin.model.folder import save as save_model
from widin.model.scoring import EvalSet, embedded
from widin.recipe.ensemble import EnsembleSettings
from widin.recipe.rules import RULES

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

    def run_each(self, stage, jobs, workers=1):
        return [self.run(stage, workers, **inputs) for inputs in jobs]

    def ids(self, *names):
        return [stage.id(inputs) for stage, inputs in self.calls if not names or stage.name in names]

    def last(self, name):
        return next(call for call in reversed(self.calls) if call[0].name == name)


@dataclass
class Computed:
    """A lab that gives values in place of nodes."""

    lab: object
    compute: Computation

    def __getattr__(self, name):
        def value(found):
            return self.compute(found) if isinstance(found, Node) else found

        found = getattr(self.lab, name)
        return (lambda *arguments: value(found(*arguments))) if callable(found) else value(found)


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
        return EvalSet.of(ImageSet(self.index.table.filter(held_out), self.index.root))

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
        return EnsembleSettings.model_validate(
            nested({"encoders.image": self.clip, **QUICK, **(changes or {})})
        )

    def task(self, settings):
        for recipe in (part.recipe for part in settings.components):
            if recipe.encoders not in self._towers:
                self._towers[recipe.encoders] = resolve(recipe.encoders)
        if settings.cropping.guide == "detector" and settings.cropping.detector not in self._detectors:
            self._detectors[settings.cropping.detector] = resolve_detector(settings.cropping.detector)
        index = self.both_as_sources if method_of(settings).several_sources else self.index
        data = index.of_sources("train"), index.classes, index.names, index.sources, index.targets
        return Task(*data, self._towers, self._detectors)

    def ensemble(self, changes=None, pauses=False):
        settings = self.recipe(changes)
        return Ensemble(settings, replace(self.task(settings), pauses=pauses))

    def fit(self, changes=None, runner=None, pauses=False):
        (ensemble := self.ensemble(changes, pauses)).check()
        return ensemble.fit(runner or self.stored)

    def compute(self, node):
        return Computation(self.stored)(node)

    def save_calibrated(self, folder, changes=None, classes=CLASSES, runner=None):
        """As a sweep saves its winner."""
        ensemble, runner = self.ensemble({"method": "linear_probe", **(changes or {})}), runner or self.stored
        model = ensemble.fit(runner)
        sets = calibration_sets(self.index, ensemble.settings.restyle, Selection(RULES["source_val"]))
        labs = ensemble.member_labs(runner)
        save_model(model, classes, folder, {}, calibration=calibrate(runner, model, sets, labs))
        return folder

    @cached_property
    def saved_model(self):
        return self.save_calibrated(self.folder / "saved-model")

    def recorded(self, changes=None, pauses=False):
        recording = Recording(self.stored)
        self.fit(changes, recording, pauses)
        return recording

    def lab(self, changes=None):
        return Computed(self.ensemble(changes).labs[0], Computation(self.stored))

    def logits(self, model):
        """[N, C] on the evaluation set's whole images."""
        found = embedded(self.stored, model, [self.eval_set.pictures])
        return sum(
            member.head(rows["x"] * rows["length"])
            for member, (rows,) in zip(model.members, found, strict=True)
        )

    def accuracy(self, model):
        return 100 * (self.logits(model).argmax(1) == self.eval_set.labels).double().mean().item()
