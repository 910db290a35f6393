"""Every bundled spec is valid and can be copied. One of each family runs on tiny data in its real layout."""

import io
import math
import re
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from rich.console import Console

import widin
from orchestrator.cli.init import init
from orchestrator.console.display import Display
from orchestrator.report.page import write_report
from orchestrator.report.tables import comparison_tables
from orchestrator.runtime.start import connected
from orchestrator.spec.bundled import FOLDER, bundled_names, bundled_spec
from orchestrator.spec.reading import read_spec
from orchestrator.spec.warnings import spec_warnings
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import BEST, Results
from orchestrator.sweep.identity import new_record
from tests.support.stand_ins import StandIns, data_of
from widin.core.errors import InputError

NAMES = bundled_names()
QUOTED_ONLY = re.compile(r"VQGAN\+CLIP|LWS, from scratch|.+ CLIP B/16")
OTHER_FAMILIES = (
    *("widin_table2b_cub", "widin_table3_domainnet", "widin_table7_inaturalist", "widin_table8_encoders"),
    *("widin_table9_waterbirds", "widin_table11_spread", "widin_scratch", "gc_table3_cub_descriptions"),
    *("gc_table4_cub_small", "gc_table5_imagenet_s", "gc_table6_cub", "gc_table7_cub_small"),
    "gc_figure15_center",
)
every_spec = pytest.mark.parametrize("name", NAMES)


@cache
def shipped(name):
    return read_spec(name, data_of(name))[0]


def recipes_of(spec):
    return [spec.ensemble, *map(spec.ensemble.with_values, spec.compare.rows.values())]


@pytest.mark.parametrize("name", [file.stem for file in sorted((FOLDER / "papers").glob("*.yaml"))])
def test_a_papers_spec_keeps_the_centre_crop(name):
    assert {recipe.encoders.framing for recipe in recipes_of(shipped(name))} == {"crop"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    stand_ins = StandIns(tmp_path_factory.mktemp("tiny"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WIDIN_DATA", str(stand_ins.data))
        patch.setenv("XDG_CACHE_HOME", str(stand_ins.folder / "cache"))
        yield stand_ins


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Runs a plan as `run_sweep` does, but on one Ray for all plans, and without MLflow."""
    folder = tmp_path_factory.mktemp("runs")
    storage = Place.parse(folder)
    with connected(None, folder / "ray.log"):
        from orchestrator.runtime.capacity import Capacity
        from orchestrator.runtime.placement import Placement
        from orchestrator.runtime.session import Session
        from orchestrator.search.driver import run_search, run_shared_stages
        from orchestrator.search.ledger import Ledger
        from orchestrator.stages.store import StageStore
        from orchestrator.sweep.outputs import conclude

        def run(plan):
            home = SweepFolder(storage / "sweeps" / plan.spec.name)
            home.write_record(new_record(plan))
            placement = Placement(Capacity.measure(), plan.spec.resources)
            session = Session(
                plan, plan.task, StageStore(storage), placement, Display(Console(file=io.StringIO()))
            )
            ledger = Ledger(plan.spec, plan.trials, [], home.write_trial, math.inf)
            run_shared_stages(session)
            run_search(session, ledger)
            assert [(one.state, one.error) for one in home.trials()] == [("complete", None)] * plan.trials
            conclude(session, home, home.trials(), spec_warnings(plan), []).publish()
            return home

        yield run


@every_spec
def test_a_spec_is_valid_and_its_rows_all_differ(name):
    spec = shipped(name)
    assert spec.name == name
    recipes = [recipe.model_dump_json() for recipe in recipes_of(spec)]
    assert len(set(recipes)) == len(recipes)


@every_spec
def test_a_copy_made_by_init_is_the_same_spec(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init(name)
    copy, document = read_spec(f"{name}.yaml", data_of(name))
    assert any(origin.startswith(str(tmp_path)) for origin in document.origins.values())
    # A file that the user provides is looked for beside the copy.
    original = read_spec(name, data_of(name))[0] if data_of(name) else shipped(name)
    assert copy.model_dump_json() == original.model_dump_json().replace(
        str(bundled_spec(name).parent), str(tmp_path)
    )


@pytest.mark.parametrize("form", ["{}", "papers/{}", "search_spaces/papers/{}.yaml"])
@pytest.mark.parametrize("in_a_clone", [True, False])
def test_a_papers_spec_is_found_by_its_name_and_by_its_path(form, in_a_clone, monkeypatch, tmp_path):
    monkeypatch.chdir(FOLDER.parent if in_a_clone else tmp_path)
    assert read_spec(form.format("widin_table1_cub"))[0] == shipped("widin_table1_cub")


def test_the_old_path_of_a_papers_spec_leads_to_its_name():
    with pytest.raises(InputError, match="Did you mean 'widin_table1_cub'"):
        read_spec("search_spaces/widin_table1_cub.yaml")


def test_a_users_spec_can_extend_a_shared_file_and_a_papers_spec(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: [shared/widin, widin_table1_cub]")
    assert read_spec(str(tmp_path / "mine.yaml"))[0].ensemble == shipped("widin_table1_cub").ensemble


def test_every_named_architecture_has_its_weights_in_its_library():
    import open_clip
    from timm.models import get_pretrained_cfg

    encoders = {recipe.encoders for name in NAMES for recipe in recipes_of(shipped(name))}
    for one in encoders:
        for family, _, model in (name.partition(":") for name in (one.image, one.text or "")):
            if family == "open_clip":
                assert open_clip.get_pretrained_cfg(*model.split("/"))["hf_hub"], model
            elif family == "timm":
                assert get_pretrained_cfg(model).hf_hub_id, model


def test_the_headline_specs_have_the_papers_settings():
    cub, unimodal = shipped("cub"), shipped("cub_unimodal")
    assert cub.encoders.image == "open_clip:ViT-L-14/openai"
    assert cub.prompts.templates == ["the image of {a} {class}"]
    assert (cub.projector.lr, cub.projector.epochs_for(5994), cub.projector.batch_size) == (0.002, 60, 64)
    assert (cub.head.lr, cub.head.epochs_for(5994), cub.head.scale, cub.loss.feature) == (0.0001, 60, 1, 2)
    searched = {"loss.instance_alignment", "loss.class_alignment", "projector.lr", "head.lr", "prompts.use"}
    searched |= {"projector.class_temperature", "head.disentangler_decay", "head.scale"}
    assert set(cub.search.space) == searched
    align = unimodal.align
    assert (align.mode, align.workers, align.batch_size, align.epochs_for(5994)) == (
        "finetune",
        "auto",
        512,
        90,
    )
    assert unimodal.search == cub.search


def test_the_docs_name_every_spec_of_the_papers_and_no_other():
    page = Path(__file__).parents[1].joinpath("docs/papers.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`((?:widin|gc)_\w+)`", page))
    assert named == {name for name in NAMES if name.startswith(("widin_", "gc_"))}


@pytest.mark.parametrize(
    ("name", "key", "what"),
    [
        ("gc_table7_cub_small_descriptions", "prompts.descriptions", "JSON file"),
        ("widin_table8_moco_vit", "encoders.image_weights", "checkpoint file"),
    ],
)
def test_a_spec_that_needs_a_users_file_says_so(tiny, name, key, what):
    with pytest.raises(InputError, match=f"{key}: .*{what}"):
        tiny.plan(name, users_files=False)


def test_cub_without_paintings_leaves_out_the_methods_that_name_a_target(tiny, tmp_path):
    (tmp_path / "birds").symlink_to(tiny.data / "CUB_200_2011")
    plan = tiny.plan("cub", f"data.root={tmp_path / 'birds'}")
    assert list(plan.rows) == ["zero_shot", "wise", "linear_probe", "mlp"]
    assert spec_warnings(plan) == [
        "With no target domain to name, these are left out: zero_shot_domains, lads, global_direction."
    ]


def figures_of(row):
    columns = {"source": row.source, "target": row.target}
    columns |= {
        name: cell.mean for table in (row.domains, *row.details.values()) for name, cell in table.items()
    }
    return {name: figure for name, figure in columns.items() if figure is not None}


@pytest.mark.slow
@every_spec
def test_a_spec_can_be_planned_and_its_published_rows_are_ours_or_quoted(name, tiny):
    spec, plan = shipped(name), tiny.plan(name)
    assert spec_warnings(plan) == []
    for key in spec.published.rows if spec.published else ():
        assert (key in (BEST, *plan.rows)) != bool(QUOTED_ONLY.fullmatch(key)), key


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["quickstart", "cub", *(pytest.param(name, marks=pytest.mark.long) for name in OTHER_FAMILIES)],
)
def test_a_spec_runs_and_its_published_figures_meet_ours(name, tiny, sweep):
    spec, plan = shipped(name), tiny.plan(name)
    results = Results.read(sweep(plan) / "results.json")

    baselines = ["zero_shot", "linear_probe"] if spec.compare.baselines is None else spec.compare.baselines
    mixed = [row.name for row in results.leaderboard if row.encoder and row.weight]
    on_others = [f"{baseline} on {member}" for member in mixed[1:] for baseline in baselines]
    assert list(results.methods) == [BEST, *baselines, *spec.compare.rows, *on_others]
    assert len(results.trials) == (2 if spec.search.space else 1)
    ours = {key: figures_of(row) for key, row in results.methods.items()}
    for key, figures in ours.items():
        assert figures.keys() >= {"source", *results.targets}, key
        assert all(map(math.isfinite, figures.values())), key
    assert len({row.label for row in results.methods.values()}) == len(ours)
    assert (spec.compare.label or "") in results.methods[BEST].label

    assert results.published == (spec.published.rows if spec.published else {})
    for key, figures in results.published.items():
        assert figures.keys() <= ours.get(key, ours[BEST]).keys(), key
    assert "Other published figures" not in [table.title for table in comparison_tables(results)]


@pytest.mark.slow
def test_a_cropping_specs_report_has_the_size_curve_and_the_gallery(tiny, sweep):
    home = sweep(tiny.plan("gc_figure11_sizes", "name=reported"))
    write_report(home)
    page = (home / "report.html").read().decode()
    assert {"Accuracy against object size", "Guided cropping"} <= set(re.findall("<h2>(.*?)<", page))


@pytest.mark.slow
def test_a_cropping_specs_saved_model_predicts_as_its_sweep_did(tiny, sweep):
    plan = tiny.plan("gc_table3_cub", "name=saved", "compare.rows={}", "cropping.augment=random")
    home = sweep(plan).place.local
    scored = pq.read_table(home / "predictions.parquet")["predicted"].to_pylist()
    predicted = widin.load(home).predict(plan.index.select("photo", "test").files())
    assert [one.label for one in predicted] == [plan.index.classes[label] for label in scored]
