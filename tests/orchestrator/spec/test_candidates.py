"""Encoders as a choice: candidates, conditional towers, and what `auto` makes of them."""

import json
import shutil

import pytest

from orchestrator.spec.plan import make_plan, read_spec
from widin.core.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")
DATA = ["data.root=images"]
DINO, SIGLIP = "hf:facebook/dinov2-small", "hf:google/siglip2-base-patch16-224"
MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"


def towers(recipe):
    return recipe.encoders.image, recipe.encoders.text, recipe.align.mode


def auto(*assignments, name="auto", **options):
    return read_spec(name, [*DATA, *assignments], **options)[0]


def test_each_candidate_has_its_own_text_tower_and_alignment():
    spec = auto("encoders.image_size=112")
    assert set(spec.search.space["candidate"].grid) == {"dinov2", "siglip2"}
    other = spec.recipe.with_values({"candidate": "siglip2"})
    assert (towers(spec), towers(other)) == ((DINO, MINILM, "linear"), (SIGLIP, None, "none"))
    assert other.encoders.image_size == 112
    assert other.with_values({"candidate": "dinov2"}) == spec.recipe


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("encoders.image=hf:a/b", ("hf:a/b", MINILM, "linear")),
        ("encoders={image: 'hf:a/b'}", ("hf:a/b", None, "linear")),
        ("encoders.text=hf:a/b", (DINO, "hf:a/b", "linear")),
        ("align.mode=finetune", (DINO, MINILM, "finetune")),
        ("search.space.encoders.image={choice: ['hf:a/b']}", (DINO, MINILM, "linear")),
    ],
)
def test_naming_an_encoder_means_that_encoder_alone(assignment, expected):
    spec = auto(assignment)
    assert (towers(spec), spec.candidates) == (expected, {})
    assert {"candidate", "widin.residual"}.isdisjoint(spec.search.space)
    assert "restyle.train_views" in spec.search.space


def test_a_spec_that_extends_auto_can_name_an_encoder_or_a_local_candidate(tmp_path):
    (tmp_path / "alone.yaml").write_text("extends: auto\nencoders: {image: 'hf:a/b'}")
    assert not auto(name=str(tmp_path / "alone.yaml")).candidates
    (tmp_path / "more.yaml").write_text(
        "extends: auto\ncandidates: {mine: {image: 'hf:./clip'}, dinov2: null}"
    )
    candidates = auto(name=str(tmp_path / "more.yaml")).candidates
    assert {name: one.image for name, one in candidates.items()} == {
        "siglip2": SIGLIP,
        "mine": f"hf:{tmp_path}/clip",
    }


def test_auto_siglip_and_run_search_no_encoder():
    assert towers(auto(name="auto_siglip")) == (SIGLIP, None, "none")
    assert "candidate" not in auto(name="auto_siglip").search.space
    assert auto(search=False).search.space == {}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("candidate=siglip", "Did you mean 'siglip2'"),
        ("candidates.mine={text: 'hf:a/b'}", "candidates.mine.image: This key is required"),
    ],
)
def test_a_wrong_candidate_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        auto(assignment)


def test_a_text_tower_and_an_alignment_can_depend_on_the_image_tower(workshop, tmp_path):
    when = {"when": {"encoders.image": workshop.vit}}
    space = {
        "encoders.image": {"choice": [workshop.clip, workshop.vit]},
        "encoders.text": {"choice": [workshop.bert], **when},
        "align.mode": {"choice": ["linear"], **when},
    }
    plan = workshop.plan(tmp_path, {"search.space": space})
    assert {*map(towers, plan.variants)} == {
        (workshop.clip, None, "none"),
        (workshop.vit, workshop.bert, "linear"),
    }


@pytest.fixture
def rare(workshop, tmp_path):
    data = shutil.copytree(workshop.data / "photo", tmp_path / "rare")
    for file in sorted((data / "tench").iterdir())[4:]:
        file.unlink()
    return {
        "data": {"root": str(data)},
        "search.space": {"method": {"choice": ["linear_probe", "class_means"]}},
    }


def test_imbalanced_data_get_a_warning_in_any_sweep(workshop, tmp_path, rare):
    plan = workshop.plan(tmp_path, rare)
    assert plan.spec.search.select == "source_val"
    assert "'tench' has 2 training images" in plan.cautions[0]
    assert workshop.plan(tmp_path).cautions == []


def test_balance_changes_the_rule_and_searches_the_adjustment_only_on_imbalanced_data(
    workshop, tmp_path, rare
):
    spec = workshop.plan(tmp_path, rare | {"search.balance": True}).spec
    assert (spec.search.select, spec.loss.logit_adjustment) == ("balanced_val", 1)
    assert "class_means" not in spec.search.space["loss.logit_adjustment"].when["method"]
    (tmp_path / "again.yaml").write_text(json.dumps(spec.model_dump(mode="json", exclude_unset=True)))
    assert make_plan(*read_spec(str(tmp_path / "again.yaml"))).spec == spec
    assert workshop.plan(tmp_path, {"search.balance": True}).spec.search.select == "source_val"


def test_names_that_the_text_tower_reads_alike_are_pointed_out(workshop, tmp_path):
    names = {"data.class_names": {"goldfish": "狗", "ostrich": "猫", "tench": "cat"}}
    (caution,) = workshop.plan(tmp_path, workshop.separate_towers() | names).cautions
    assert "apart: 狗, 猫. Word them with data.class_names" in caution
