"""Random images and a random CLIP, fitted with `widin` alone: no Ray, no MLflow and no download."""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

from widin.core.graph import Computation, Step
from widin.core.stage import Context, MemoryRunner, Stage
from widin.data import DataConfig, Index, build_index
from widin.encoders import EncodersConfig, Towers, resolve
from widin.fitting.lab import Task
from widin.methods import method_of
from widin.methods.ensemble import Ensemble
from widin.recipe.ensemble import EnsembleSettings

CLASSES = ("cat", "dog", "owl", "fox")
REAL = {
    "embed_dim": 768,
    "vision_cfg": {"image_size": 224, "patch_size": 16, "width": 768, "layers": 12},
    "text_cfg": {"width": 768, "heads": 12, "layers": 12},
}
"""ViT-B/16, with the text tower of ViT-L/14."""
SMALL = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 64, "layers": 1},
    "text_cfg": {"width": 32, "heads": 4, "layers": 1},
}
Job = tuple[Stage, dict[str, Any]]


@dataclass
class Bare:
    folder: Path
    sizes: dict[str, Any]
    device: torch.device

    def clip(self, **text: int) -> Any:
        from open_clip import CLIP

        torch.manual_seed(0)
        return CLIP(**self.sizes | {"text_cfg": self.sizes["text_cfg"] | text})

    @cached_property
    def encoders(self) -> EncodersConfig:
        (folder := self.folder / "clip").mkdir()
        save_file(self.clip().state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": self.sizes}))
        return EncodersConfig(image=f"open_clip:{folder}")

    @cached_property
    def towers(self) -> Towers:
        return resolve(self.encoders)

    @cached_property
    def index(self) -> Index:
        """Smooth JPEGs of a photograph's size, in three domains."""
        random, side = np.random.default_rng(0), 2 * self.sizes["vision_cfg"]["image_size"]
        for domain, label, number in product(("photo", "painting", "sketch"), CLASSES, range(9)):
            (folder := self.folder / "images" / domain / label).mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
            coarse.resize((side, side)).save(folder / f"{number}.jpg")
        return build_index(DataConfig(root=self.folder / "images", source=["photo", "painting"]))

    def steps(self, changes: dict[str, Any]) -> list[Step]:
        settings, index = EnsembleSettings(encoders=self.encoders).with_values(changes), self.index
        sources = index.sources if method_of(settings).several_sources else index.sources[:1]
        train = index.of_sources("train") if len(sources) > 1 else index.select(sources[0], "train")
        task = Task(train, index.classes, index.names, sources, index.targets, {self.encoders: self.towers})
        return Ensemble(settings, task).steps

    def job(self, step: Step) -> Job:
        """Its inputs are computed on the device."""
        return step.stage, Computation(MemoryRunner(Context(self.device))).inputs_of(step)
