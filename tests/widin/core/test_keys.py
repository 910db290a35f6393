from dataclasses import dataclass, replace

import pytest
import torch

from widin.core.stage import Stage
from widin.encoders import EncoderRef, Towers
from widin.fitting.lab import Task
from widin.methods import METHODS
from widin.methods.recipe import Recipe
from widin.model.scoring import EvalSet, score

# A change here makes every user's stored stage useless. Make it only with a new version of the stage.
GOLDEN = [
    "embed-61bf955426a9f0ae181677d9",
    "anchors-c4b836fd57f413babf609071",
    "align-ecfa6663a060024dd9dbddea",
    "word-ea4c38f904e4a6d00e46461e",
    "head-333830dc215a9c78c4a8ac49",
    "score-c88ec15a70c3f1baa14d019c",
    "finetune-cb1f8c5901bf37d93185b3b7",
    "project-c62f2ae5c68710219e368869",
    "probe-b267dbfb4cb6fcf2b8963272",
    "means-7ba322a418b4013d708c5cc4",
    "classifier-41dbc10a4b17ec9852223299",
    "shift-fbc58f76b717657cb330d11a",
    "lads-ec0ec001d8b2b45ce3abb66d",
    "cache-82916afc1092830b72f9fdfe",
    "supervised-a52803337a0371d46e6100d5",
]


@dataclass(frozen=True)
class Files:
    labels = (0, 1)
    fingerprint: str = "two files"

    def __len__(self):
        return 2

    def take(self, positions):
        return self


class Keys(dict):
    """A runner that computes nothing, so that the keys after the first are the same on every machine too."""

    def run(self, stage, /, workers=1, **inputs):
        self.setdefault(stage.name, stage.key(inputs))
        rows = torch.eye(2)
        names = ("x", "t", "length", "weight", "bias", "keys", "classifier/weight", "projection/weight")
        return dict.fromkeys(names, rows) | {
            f"0/{name}": rows for name in ("classes", "logits", "confidence")
        }

    def run_each(self, stage, jobs):
        return [self.run(stage, **inputs) for inputs in jobs]


def test_golden_keys():
    image, text = (EncoderRef(f"hf:{name}", name, (), "{}") for name in ("image", "text"))
    keys, plain = Keys(), Recipe(encoders={"image": "hf:image"})
    task = Task(
        Files(), "ab", "ab", "photo", ["sketch"], {plain.encoders: Towers(image, text, False)}, {}, "fp32"
    )
    for changes in [
        {"align.mode": "linear"},
        {"align.mode": "finetune"},
        *({"method": one} for one in METHODS),
    ]:
        model = plain.with_values(changes).fit(task, keys)
        score(keys, model, [EvalSet(Files())])
    assert sorted(keys.values()) == sorted(GOLDEN)


@pytest.mark.parametrize(
    ("change", "rerun"),
    [
        ({"align.workers": 2, "projector.workers": 3, "head.workers": 4}, []),
        ({"head.lr": 0.02}, ["head"]),
        ({"loss.feature_kind": "direction"}, ["head"]),
        ({"loss.class_alignment": 2}, ["word", "head"]),
        ({"prompts.use": "two"}, ["word", "head"]),
        ({"align.lr": 0.01}, ["align", "word", "head"]),
        ({"seed": 1}, ["align", "word", "head"]),
        ({"encoders.precision": "bf16"}, ["embed", "align", "word", "head"]),
    ],
)
def test_a_change_reruns_its_stage_and_those_after_it(workshop, change, rerun):
    names = ("embed", "align", "word", "head")
    before, after = (workshop.recorded(workshop.separate_towers() | one).keys(*names) for one in ({}, change))
    assert [name for name, one, other in zip(names, before, after, strict=True) if one != other] == rerun


def test_a_key_holds_the_stages_version_and_its_inputs_contents():
    stage, x = Stage("stage", 1, print), torch.zeros(2, 2)
    others = [x + 1, x.int(), x.flatten()]
    keys = {stage.key({"x": one}) for one in (x, *others)} | {replace(stage, version=2).key({"x": x})}
    assert len(keys) == 5
    assert stage.key({"x": x, "y": 1}) == stage.key({"y": 1, "x": x.T.clone()})
