from dataclasses import dataclass, replace
from typing import Annotated

import pytest
import torch
from pydantic import create_model

from widin.core.settings import UNHASHED, AddedLater, Settings, later_fields
from widin.core.stage import Stage
from widin.core.stage_ids import describe
from widin.cropping import CroppingConfig
from widin.encoders import EncoderRef, Towers
from widin.fitting.lab import Task
from widin.methods.ensemble import Ensemble
from widin.model.scoring import EvalSet, score
from widin.recipe.ensemble import EnsembleSettings
from widin.recipe.methods import METHODS
from widin.recipe.sections import Recipe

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
    "ridge-ab5fd3707014413e6aa4df90",
    "lda-83fda639819a206c5b2893c5",
    "classifier-41dbc10a4b17ec9852223299",
    "shift-fbc58f76b717657cb330d11a",
    "lads-9d8b352ff1e881ca56185aa8",
    "cache-4d8b9e8ae749700ed4469d32",
    "ncm-7ba322a418b4013d708c5cc4",
    "supervised-a52803337a0371d46e6100d5",
    "coral-c0c47894bcf6123712fa4564",
    "group_dro-e6d4d59d721a8451a8b27d03",
    "unbalanced-ea7efaf1a10ef1245e773567",
    "rebalance-3c8f9f0ad863e257feef83a1",
    "tsc-704583528a4ec6f4e9501af8",
    "vl_ltr-cb488661c9741c567a7bd4a5",
]

AS_FIRST_RELEASED = {
    "align.epochs": 90,
    **{f"{name}.epochs": 60 for name in ("projector", "head")},
    **{f"{name}.epochs": 30 for name in ("coral", "group_dro", "crt", "tau_norm", "lws", "tsc", "vl_ltr")},
    **{f"{name}.balanced_epochs": 10 for name in ("crt", "lws", "tsc")},
}
LOOP = "lr epochs batch_size weight_decay"
# Every section that enters a key, with its fields as first released. Add a new section, but never a field.
RELEASED = {
    "LoopSettings": LOOP,
    "AlignSettings": f"{LOOP} mode temperature prompts batch_norm augment",
    "HeadSettings": f"{LOOP} hidden temperature init scale adapter",
    "ProjectorSettings": f"{LOOP} momentum hidden instance_temperature class_temperature precision compile",
    "LadsSettings": f"{LOOP} alpha temperature",
    "KeySettings": f"{LOOP} train_alpha train_beta",
    "HeadLoss": "feature classification feature_kind logit_adjustment",
    "WordLoss": "instance_alignment class_alignment instance_kind",
    "CoralSettings": f"{LOOP} weight",
    "GroupDroSettings": f"{LOOP} eta",
    "DecoupledSettings": LOOP,
    "ContrastSettings": f"{LOOP} positives temperature target_weight",
    "VlLtrSettings": f"{LOOP} sentences temperature",
    "ProbeSettings": "weight_decay iterations",
    "CroppingConfig": "guide detector query top_k min_score primary square margin center_ratio augment crops "
    "random_side margins pool seed",
}


@dataclass(frozen=True)
class Files:
    labels = (0, 1)
    domains = None
    fingerprint: str = "two files"

    def __len__(self):
        return 2

    def take(self, positions):
        return self


class Keys(dict):
    """A runner that computes nothing, so that the keys after the first are the same on every machine too."""

    def __init__(self, edit=lambda section: section):
        self.edit, self.sections = edit, {}

    def run(self, stage, /, workers=1, **inputs):
        sections = {name: one for name, one in inputs.items() if isinstance(one, Settings)}
        self.sections.setdefault(stage.name, set()).update(map(type, sections.values()))
        self.setdefault(
            stage.name, stage.id(inputs | {name: self.edit(one) for name, one in sections.items()})
        )
        rows = torch.eye(2)
        names = ("x", "t", "length", "weight", "bias", "keys", "classifier/weight", "projection/weight")
        names += ("centre", "classifier") * (
            "classes" in inputs and "seed" in inputs and "embeddings" in inputs
        )
        names += ("centre",) * (stage.name in ("ncm", "ridge", "lda"))
        return dict.fromkeys(names, rows) | {
            f"0/{name}": rows for name in ("classes", "logits", "confidence")
        }

    def run_each(self, stage, jobs, workers=1):
        return [self.run(stage, **inputs) for inputs in jobs]


def of_every_stage(keys):
    image, text = (EncoderRef(f"hf:{name}", name, (), "{}") for name in ("image", "text"))
    plain = EnsembleSettings(encoders={"image": "hf:image"}).with_values(
        later_fields(Recipe) | AS_FIRST_RELEASED
    )
    task = Task(
        Files(), "ab", "ab", ["photo"], ["sketch"], {plain.encoders: Towers(image, text, False)}, {}, "fp32"
    )
    for changes in [
        {"align.mode": "linear"},
        {"align.mode": "finetune"},
        *({"method": one} for one in METHODS),
    ]:
        model = Ensemble(plain.with_values(changes), task).fit(keys)
        score(keys, model, [EvalSet(Files())])
    return keys


def test_golden_keys():
    assert sorted(of_every_stage(Keys()).values()) == sorted(GOLDEN)


def with_later_field(section, value):
    """The default is not the compatible value, which alone must count."""
    field = Annotated[float, AddedLater(0.0)], 0.5
    return create_model("Later", __base__=type(section), later=field)(**dict(section), later=value)


def test_a_later_field_at_its_compatible_value_leaves_every_golden_key():
    assert sorted(of_every_stage(Keys(lambda one: with_later_field(one, 0.0))).values()) == sorted(GOLDEN)


def test_a_later_field_at_another_value_changes_the_key_of_each_stage_that_has_settings():
    keys = of_every_stage(Keys(lambda one: with_later_field(one, 0.5)))
    changed = {name for name, key in keys.items() if key not in GOLDEN}
    assert changed == {name for name, sections in keys.sections.items() if sections} >= {"finetune", "word"}


def test_a_later_field_of_a_nested_section_counts_only_away_from_its_compatible_value():
    inner = create_model("Inner", __base__=Settings, lr=(float, 0.1))()

    def described(section):
        return describe(create_model("Outer", __base__=Settings, inner=(type(section), section))())

    assert described(with_later_field(inner, 0.0)) == described(inner) == {"inner": {"lr": 0.1}}
    assert described(with_later_field(inner, 0.5)) == {"inner": {"lr": 0.1, "later": 0.5}}


def unmarked_additions(section):
    return set(section.model_fields) - {
        *RELEASED[section.__name__].split(),
        *UNHASHED,
        *later_fields(section),
    }


def test_a_field_that_joins_a_hashed_section_is_marked_as_added_later():
    """Cropping enters the score's key only where it is on, which no golden key covers."""
    sections = {CroppingConfig}.union(*of_every_stage(Keys()).sections.values())
    assert {section.__name__ for section in sections} == set(RELEASED)
    assert {section.__name__: unmarked_additions(section) for section in sections} == {
        name: set() for name in RELEASED
    }


def test_that_guard_catches_a_field_without_the_marker():
    added = {"marked": (Annotated[int, AddedLater(0)], 0), "unmarked": (int, 0)}
    assert unmarked_additions(create_model("CroppingConfig", __base__=CroppingConfig, **added)) == {
        "unmarked"
    }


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
    before, after = (workshop.recorded(workshop.separate_towers() | one).ids(*names) for one in ({}, change))
    assert [name for name, one, other in zip(names, before, after, strict=True) if one != other] == rerun


def test_a_key_holds_the_stages_version_and_its_inputs_contents():
    stage, x = Stage("stage", 1, print), torch.zeros(2, 2)
    others = [x + 1, x.int(), x.flatten()]
    keys = {stage.id({"x": one}) for one in (x, *others)} | {replace(stage, version=2).id({"x": x})}
    assert len(keys) == 5
    assert stage.id({"x": x, "y": 1}) == stage.id({"y": 1, "x": x.T.clone()})
