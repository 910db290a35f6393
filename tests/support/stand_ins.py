"""Shrinks a bundled spec: tiny models for its encoders, tiny copies of its data, and a few steps of training."""

import json
import re
from functools import cached_property

import torch
from safetensors.torch import load_file

from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.spec.schema import Spec
from tests.support import models
from tests.support.datasets import make_dataset, make_folders
from tests.support.detectors import tiny_owlvit
from widin.data import build_index
from widin.data.catalogue import CATALOGUE

BRIEF = (
    *(f"{section}.epochs=1" for section in ("align", "projector", "head", "lads", "tip_adapter_f")),
    *(f"{section}.epochs=2" for section in ("coral", "group_dro", "crt", "tau_norm", "lws", "tsc", "vl_ltr")),
    *(f"{section}.balanced_epochs=1" for section in ("crt", "lws", "tsc")),
    "align.workers=1",
    "linear_probe.iterations=5",
    "cropping.crops=2",
    "encoders.image_size=null",
    "encoders.precision=fp32",
    "compare.seeds=1",
    "search.concurrency=1",
    "resources.cpus_per_worker=1",
)
BUILDERS = {
    "clip": models.tiny_clip,
    "bert": models.tiny_bert,
    "vit": models.tiny_vit,
    "timm_vit": lambda folder: models.tiny_timm(folder, classes=1000),
    "timm_resnet": models.tiny_resnet,
    "detector": tiny_owlvit,
}


def data_of(name):
    """What the user must say for a spec that names no data."""
    return ["data.root=my-images", "data.source=photo"] if name.startswith("auto") else []


class StandIns:
    """Everything is made when first needed, under `folder`. WIDIN_DATA must name `data`."""

    def __init__(self, folder):
        self.folder, self.built = folder, {}

    @cached_property
    def data(self):
        for name in CATALOGUE.keys() - {"domainnet", "imagenet"}:  # their folders serve a second set too
            make_dataset(name, self.folder / "data")
        return self.folder / "data"

    def plan(self, name, *assignments, users_files=True):
        shipped, _ = read_spec(name, data_of(name))
        given = [*BRIEF, *data_of(name), *assignments]
        if shipped.search.space:
            given.append("search.trials=2")
        if data_of(name):
            given.append(f"data.root={make_folders(self.folder / name)}")
        if shipped.prompts.descriptions and users_files:
            given.append(f"prompts.descriptions={self._descriptions(shipped.data)}")
        if shipped.encoders.image_weights and users_files:
            given.append(f"encoders.image_weights={self._moco_checkpoint(shipped.encoders.image)}")
        _, document = read_spec(name, given)
        document.tree = self._with_tiny_models(document.tree)
        return make_plan(Spec.model_validate(document.tree), document)

    def _with_tiny_models(self, value, key=""):
        if isinstance(value, dict):
            return {name: self._with_tiny_models(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list):
            return [self._with_tiny_models(item, key) for item in value]
        if isinstance(value, str) and value.startswith(("hf:", "timm:", "open_clip:")):
            return self._model(value, is_text="encoders.text" in key or key.endswith(".text"))
        return value

    def _model(self, name, is_text=False):
        """Each name keeps a path of its own. Names of a kind share their weights, and so their stages."""
        kind = _kind_of(name, is_text)
        if kind not in self.built:
            self.built[kind] = BUILDERS[kind](self.folder / kind)
        link = self.folder / re.sub(r"\W", "_", name)
        if not link.exists():
            link.symlink_to(self.folder / kind)
        return f"{self.built[kind].partition(':')[0]}:{link}"

    def _moco_checkpoint(self, architecture):
        folder = self._model(architecture).partition(":")[2]
        state = load_file(f"{folder}/model.safetensors")
        path = f"{folder}.pth.tar"
        torch.save({"state_dict": {f"module.base_encoder.{key}": one for key, one in state.items()}}, path)
        return path

    def _descriptions(self, data):
        phrases = {name: [f"a small {name}", "a red circle"] for name in build_index(data).names}
        path = self.folder / f"{data.dataset}.json"
        path.write_text(json.dumps(phrases))
        return path


def _kind_of(name, is_text):
    if "owl" in name and not is_text:
        return "detector"
    if re.search("clip|siglip", name, re.IGNORECASE):
        return "clip"
    if name.startswith("timm:"):
        return "timm_resnet" if "resnet" in name else "timm_vit"
    return "bert" if is_text else "vit"
