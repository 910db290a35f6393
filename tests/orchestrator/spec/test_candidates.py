"""Encoders as a choice: candidates, conditional towers, and what `auto` makes of them."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import pytest

from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.spec.schema import Origin
from orchestrator.spec.variants import variants_of
from orchestrator.spec.warnings import data_warnings
from orchestrator.storage.results import SavedEncoder, SavedHead
from orchestrator.sweep.outputs import _best_yaml
from tests.support.sweeps import make_results
from widin.core.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")
RELEASED = Path(__file__).parents[2] / "stored/specs"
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
    other = spec.ensemble.with_values({"candidate": "siglip2"})
    assert (towers(spec), towers(other)) == ((DINO, MINILM, "linear"), (SIGLIP, None, "none"))
    assert other.encoders.image_size == 112
    assert other.with_values({"candidate": "dinov2"}) == spec.ensemble


@pytest.mark.parametrize("name", ["auto", str(RELEASED / "auto.yaml")], ids=["bundled", "released"])
@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["encoders.image={vit}"], ("{vit}", MINILM, "linear")),
        (["encoders.image={clip}"], ("{clip}", None, "none")),
        (["encoders={{image: '{clip}'}}"], ("{clip}", None, "none")),
        (["encoders.image={clip}", "align.mode=linear"], ("{clip}", None, "linear")),
        (["encoders.image={clip}", "encoders.text={bert}"], ("{clip}", "{bert}", "linear")),
        (["encoders.image={clip}", f"encoders.text={MINILM}"], ("{clip}", MINILM, "linear")),
        (["encoders.image={clip}", "candidates.siglip2=null"], ("{clip}", None, "none")),
        (["encoders.image={clip}", "encoders.text=null", "align.mode=none"], ("{clip}", None, "none")),
        (["encoders.text=hf:a/b"], (DINO, "hf:a/b", "linear")),
        (["align.mode=finetune"], (DINO, MINILM, "finetune")),
        (["search.space.encoders.image={{choice: ['{vit}']}}"], (DINO, MINILM, "linear")),
    ],
)
def test_naming_an_encoder_means_that_encoder_alone_in_any_order(workshop, name, assignments, expected):
    def filled(texts):
        return tuple(
            text and text.format(vit=workshop.vit, clip=workshop.clip, bert=workshop.bert) for text in texts
        )

    for order in permutations(filled(assignments)):
        spec = auto(*order, name=name)
        assert (towers(spec), spec.candidates) == (filled(expected), {})
        assert {"candidate", "widin.residual"}.isdisjoint(spec.search.space)
        assert spec.search.space.keys() & {"restyle.train_views", "lda.shrinkage"}


@pytest.mark.parametrize("own", [None, "clip", "vit"])
def test_each_searched_image_tower_gets_the_text_tower_that_suits_it(workshop, own):
    searched = f"search.space.encoders.image={{choice: ['{workshop.vit}', '{workshop.clip}']}}"
    spec = auto(searched, *([f"encoders.image={getattr(workshop, own)}"] if own else []))
    assert {*map(towers, variants_of(spec))} - {(DINO, MINILM, "linear")} == {
        (workshop.vit, MINILM, "linear"),
        (workshop.clip, None, "none"),
    }


def test_an_alignment_alone_keeps_the_candidates_that_have_it():
    spec = auto("align.mode=none", name="auto_gpu")
    assert list(spec.candidates) == ["siglip2", "clip"]
    assert set(spec.search.space["candidate"].grid) == {"siglip2", "clip"}
    assert towers(spec) == (spec.candidates["siglip2"].image, None, "none")
    for order in permutations(["align.mode=none", "candidates.siglip2=null"]):
        assert list(auto(*order, name="auto_gpu").candidates) == ["clip"]


TWO = "candidates: {a: {image: 'hf:a/a'}, b: {image: 'hf:b/b'}}\n"


@pytest.mark.parametrize(
    ("also", "key"),
    [
        ("encoders: {image: 'hf:c/c'}", "encoders.image"),
        ("encoders: {text: 'hf:c/c'}", "encoders.text"),
        ("align: {mode: finetune}", "align.mode"),
    ],
)
def test_a_file_that_lists_candidates_and_names_another_encoder_is_refused(tmp_path, also, key):
    (tmp_path / "both.yaml").write_text(TWO + also)
    with pytest.raises(InputError, match=f"line 2: {key}: .* into a candidate, or remove `candidates`"):
        auto(name=str(tmp_path / "both.yaml"))


def test_several_candidates_are_chosen_among_on_restyled_images_unless_the_spec_says(tmp_path):
    (file := tmp_path / "two.yaml").write_text(TWO)
    assert auto(name=str(file)).search.select == "shifted_val"
    assert auto("search.select=source_val", name=str(file)).search.select == "source_val"
    assert auto("candidates.b=null", name=str(file)).search.select == "source_val"


@pytest.mark.parametrize("name", ["auto", "auto_siglip", "quickstart"])
@pytest.mark.parametrize("alone", [True, False], ids=["on today's auto", "on its own auto"])
def test_a_copy_of_a_released_spec_has_the_same_encoders(tmp_path, name, alone):
    file = shutil.copy(RELEASED / f"{name}.yaml", tmp_path) if alone else RELEASED / f"{name}.yaml"
    copy, bundled = auto(name=str(file)), auto(name=name)
    faster = copy.encoders.model_copy(update={"precision": "fast"})  # The released ones say nothing of it.
    schedule = {"steps": 60, "lr": 3e-3} if name == "quickstart" else {}  # Today's has its own.
    assert (faster, copy.align.model_copy(update=schedule)) == (bundled.encoders, bundled.align)
    assert {name: candidate.changes for name, candidate in copy.candidates.items()} == {
        name: candidate.changes for name, candidate in bundled.candidates.items()
    }


def test_the_specs_that_a_release_stored_are_read():
    files = sorted(RELEASED.parent.glob("*/runs/sweeps/*/*.yaml"))
    assert len(files) >= 12
    for file in files:
        assert read_spec(file)[0].encoders.image.endswith("clip"), file


def test_a_best_spec_keeps_what_was_searched_of_its_candidate(tmp_path):
    (file := tmp_path / "two.yaml").write_text(TWO + "search: {space: {align.mode: {choice: [linear]}}}")
    changes = {"candidate": "b", "align.mode": "linear"}
    members = [SavedEncoder(encoder="hf:b/b", heads=[SavedHead(trial=0, kind="linear probe")])]
    file.write_text(_best_yaml(auto(name=str(file)), changes, make_results(members=members)[0], Origin()))
    assert towers(auto(name=str(file))) == ("hf:b/b", None, "linear")


def test_a_spec_that_extends_auto_can_name_an_encoder_or_a_local_candidate(workshop, tmp_path):
    (tmp_path / "alone.yaml").write_text(f"extends: auto\nencoders: {{image: '{workshop.vit}'}}")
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
        (
            "search.space.head.lr={choice: [1], when: {candidate: dinvo2}}",
            "search.space.head.lr.when: .*Did you mean 'dinov2'",
        ),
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
    assert "'tench' has 2 training images" in data_warnings(plan)[0]
    assert data_warnings(workshop.plan(tmp_path)) == []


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
    (caution,) = data_warnings(workshop.plan(tmp_path, workshop.separate_towers() | names))
    assert "apart: 狗, 猫. Word them with data.class_names" in caution
