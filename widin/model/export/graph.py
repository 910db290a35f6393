"""Writes the ONNX graph, and checks it against the model before anyone can use it."""

import json
import logging
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from widin.core.errors import InputError
from widin.core.signals import uninterrupted
from widin.model.classifier import Classifier
from widin.model.export import classify
from widin.model.export.preprocessing import steps_of, trial_pictures
from widin.model.export.rounding import round_towers
from widin.model.folder import Opened
from widin.model.layers import unit

TOLERANCE, INT8_TOLERANCE = 1e-3, 0.1
HEAD_BATCHES = (1, 7, 96, 128, 256, 1000)
"""A runtime picks its kernels and threads by size. Towers are too slow to be tried at these."""
REQUIREMENTS = "numpy\nonnxruntime\npillow\npillow-heif\n"
_SETTINGS = "preprocessing.json"


class _Heads(nn.Module):
    def __init__(self, opened: Opened) -> None:
        super().__init__()
        self._heads = [member.head for member in opened.model.members]
        self._calibration = opened.calibration

    def forward(self, embeddings: Sequence[Tensor]) -> tuple[Tensor, ...]:
        logits = torch.stack(
            [head(features) for head, features in zip(self._heads, embeddings, strict=True)]
        ).sum(0)
        if self._calibration is None:
            return (logits.softmax(1),)
        distances = self._calibration.distances([unit(features) for features in embeddings])
        return (logits / self._calibration.fitted.temperature).softmax(1), distances


class _Graph(nn.Module):
    def __init__(self, opened: Opened) -> None:
        super().__init__()
        self.towers = nn.ModuleList(member.tower.load() for member in opened.model.members)
        self.heads = _Heads(opened)

    def forward(self, pixels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.heads.forward([tower(batch) for tower, batch in zip(self.towers, pixels, strict=True)])


def export_onnx(classifier: Classifier, folder: Path, int8: bool = False) -> float:
    """Gives the largest difference between the two's probabilities, on some trial pictures."""
    opened = classifier.opened
    _check_exportable(opened)
    if folder.exists() and any(folder.iterdir()) and not (folder / _SETTINGS).exists():
        raise InputError(f"{folder} holds other files. Name a new or an empty folder.")
    inputs = {
        f"pixels_{at + 1}": steps_of(member.tower.load()) for at, member in enumerate(opened.model.members)
    }
    settings = {
        "format": 1,
        "classes": classifier.classes,
        "inputs": inputs,
        "pixel_range": opened.description.pixel_range,
        "least_side": 2 * max(steps["crop"] for steps in inputs.values()) if int8 else None,
        "sure": opened.calibration and classifier.cuts().model_dump(),
    }
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.absolute().parent) as scratch:
        draft = Path(scratch)
        (draft / _SETTINGS).write_text(json.dumps(settings, indent=1, ensure_ascii=False), encoding="utf-8")
        shutil.copyfile(classify.__file__, draft / "classify.py")
        shutil.copyfile(Path(__file__).with_name("example.py.txt"), draft / "example.py")
        (draft / "requirements.txt").write_text(REQUIREMENTS, encoding="utf-8")
        blank = {name: torch.zeros(2, 3, steps["crop"], steps["crop"]) for name, steps in inputs.items()}
        _write_graph(_Graph(opened), blank, opened, draft / "model.onnx")
        expected = classifier.predict_proba(trial_pictures())
        difference = float(np.max([_difference(draft, expected), _heads_difference(opened)]))
        if not difference <= TOLERANCE:
            raise InputError(
                f"This model cannot be exported: in ONNX its probabilities move by {difference:.2g}."
            )
        if int8:
            round_towers(draft / "model.onnx")
            if not (difference := _difference(draft, expected)) <= INT8_TOLERANCE:
                raise InputError(
                    f"In int8 this model's probabilities move by {difference:.2g}. Export it without --int8."
                )
        folder.mkdir(exist_ok=True)
        uninterrupted(lambda: [shutil.move(file, folder / file.name) for file in draft.iterdir()])
    return difference


def _difference(folder: Path, expected: NDArray[np.float64]) -> float:
    pictures, exported = trial_pictures(), classify.Classifier(folder)
    gaps = [np.abs(exported.predict_proba(pictures[:size]) - expected[:size]).max() for size in (1, None)]
    return float(np.max(gaps))


@torch.no_grad()
def _heads_difference(opened: Opened) -> float:
    """The heads alone, on blends of the trial pictures' embeddings and of those that the heads have stored."""
    import onnxruntime

    pictures, heads, embeddings = trial_pictures(), _Heads(opened), {}
    for at, member in enumerate(opened.model.members):
        tower = member.tower.load()
        own = tower(torch.stack([*map(tower.preprocess, pictures)]))
        stored = [rows for rows in member.head.tensors().values() if rows.shape[1:] == own.shape[1:]]
        known = unit(torch.cat([own, *stored])) * own.norm(dim=1).mean()
        drawn = torch.randint(len(known), (2, max(HEAD_BATCHES)), generator=torch.Generator().manual_seed(0))
        embeddings[f"embeddings_{at + 1}"] = torch.lerp(known[drawn[0]], known[drawn[1]], 0.3)
    expected = heads([*embeddings.values()])[0].numpy()
    with tempfile.TemporaryDirectory() as scratch:
        samples = {name: rows[:2].clone() for name, rows in embeddings.items()}
        _write_graph(heads, samples, opened, file := Path(scratch, "heads.onnx"))
        session = onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])
        batches = ({name: rows[:size].numpy() for name, rows in embeddings.items()} for size in HEAD_BATCHES)
        found = [session.run(None, batch)[0] for batch in batches]
    return float(np.max([np.abs(rows - expected[: len(rows)]).max() for rows in found]))


def _check_exportable(opened: Opened) -> None:
    if not opened.model.kind.exclusive:
        raise InputError(
            "This model cannot be exported: it gives several classes an image, and the export gives one. "
            "Serve it through MLflow."
        )
    if opened.model.cropping.active:
        raise InputError(
            "This model cannot be exported: it classifies crops of each image, which one ONNX graph cannot do. "
            "Serve it through MLflow, or train one without `cropping`."
        )
    if any(member.head.text_towers for member in opened.model.members):
        raise InputError(
            "This model cannot be exported: it runs a text tower on each image. "
            "Serve it through MLflow, or train one without `widin.classify_from: worded`."
        )


def _write_graph(network: nn.Module, samples: dict[str, Tensor], opened: Opened, file: Path) -> None:
    batch = torch.export.Dim("images")
    # The exporter's remarks are about its own insides. What matters is checked afterwards.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                network.eval(),
                ([*samples.values()],),
                file,
                input_names=list(samples),
                output_names=["probabilities", *(["distance"] if opened.calibration else [])],
                dynamic_shapes=([{0: batch} for _ in samples],),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise InputError(
            f"This model cannot be exported: PyTorch cannot write it as ONNX ({cause})."
        ) from None
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    # A race shows in only some runs, so no trial can rule it out.
    for node in program.model.graph.all_nodes():
        if node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none":
            raise InputError(
                "This model cannot be exported: ONNX Runtime's threads would race in one of its sums."
            )
