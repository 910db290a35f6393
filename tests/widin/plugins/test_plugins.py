"""Users' own methods and loss terms, in one process. tests/sweeps/test_study.py runs them on Ray."""

import pickle
import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import widin
from orchestrator.spec.document import spec_yaml
from orchestrator.spec.reading import read_spec
from orchestrator.spec.warnings import spec_warnings
from orchestrator.storage.place import Place
from orchestrator.sweep.identity import check_data_files
from tests.support.sweeps import make_trial, start_sweep
from tests.support.workshop import CLASSES, QUICK, Recording, pipeline_in
from widin.core.errors import InputError
from widin.model.folder import save
from widin.plugins import Method, Normalize, Residual, check_contract
from widin.plugins.code import forget_imported

EXAMPLE = Path(__file__).parents[3] / "examples/shrunk_lda.py"
SCALED = """from torch import nn
from widin.plugins import Method, Settings

class Own(Settings):
    gain: float = 2.0

def fit(data, settings):
    from {helper} import FACTOR
    layer = nn.Linear(data.x.shape[1], data.classes)
    layer.weight.data *= FACTOR * settings.gain
    return layer

METHOD = Method("scaled", fit, Own, tuning={{"gain": (1.0, 3.0)}})
"""


@pytest.fixture(autouse=True)
def no_plugin_stays(own_cache):
    yield
    forget_imported()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def fitted(workshop, folder, changes):
    plan, runner = workshop.plan(folder, QUICK | changes), Recording(workshop.stored)
    return plan.ensembles[0].fit(runner), runner


@pytest.mark.parametrize("way", ["file", "file with a helper above it", "module", "package", "entry point"])
def test_an_edit_to_any_of_its_files_gives_another_result(workshop, tmp_path, monkeypatch, way):
    own, helper, imported, name = {
        "file": ("mine/scaled.py", "mine/factors.py", "factors", "mine/scaled.py:METHOD"),
        "file with a helper above it": (
            "mine/scaled.py",
            "common/factors.py",
            "common.factors",
            "mine/scaled.py:METHOD",
        ),
        "module": ("scaled.py", "factors.py", "factors", "scaled:METHOD"),
        "package": ("lab/heads/scaled.py", "lab/factors.py", "..factors", "lab.heads.scaled:METHOD"),
        "entry point": (
            "site-packages/lab/scaled.py",
            "site-packages/lab/factors.py",
            "lab.factors",
            "scaled",
        ),
    }[way]
    write(tmp_path, {own: "\ufeff" + SCALED.format(helper=imported), helper: "FACTOR = 1"})
    if way == "entry point":
        about = {
            "METADATA": "Name: lab\nVersion: 1",
            "entry_points.txt": "[widin.methods]\nscaled = lab.scaled:METHOD",
        }
        write(tmp_path / "site-packages/lab-1.dist-info", about)
        monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def weight(changes=None):
        model, _ = fitted(workshop, tmp_path, {"method": name} | (changes or {}))
        return model.members[0].head.tensors()["0/1/weight"]

    first = weight()
    torch.testing.assert_close(weight({"plugins.scaled.gain": 4}), 2 * first)
    write(tmp_path, {helper: "FACTOR = 3"})
    torch.testing.assert_close(weight(), 3 * first)


def test_it_runs_where_its_files_are_not_and_its_model_needs_none_of_them(workshop, tmp_path):
    write(tmp_path, {"scaled.py": SCALED.format(helper="factors"), "factors.py": "FACTOR = 1"})
    model, runner = fitted(workshop, tmp_path, {"method": "scaled.py:METHOD"})
    job = pickle.dumps(runner.last("plugin"))
    for file in tmp_path.glob("*.py"):
        file.unlink()
    forget_imported()
    save(model, CLASSES, tmp_path / "model", {})
    assert len(widin.load(tmp_path / "model").predict(workshop.eval_set.pictures.files())) == 12
    assert "scaled" not in sys.modules
    stage, inputs = pickle.loads(job)
    assert torch.equal(
        workshop.memory.run(stage, **inputs)["0/weight"], model.members[0].head.tensors()["0/1/weight"]
    )


def test_the_stored_spec_finds_it_from_anywhere(workshop, tmp_path):
    write(tmp_path, {"scaled.py": SCALED.format(helper="math")})
    spec, _ = workshop.spec(tmp_path, {"compare.baselines": ["scaled.py:METHOD"]})
    write(tmp_path, {"runs/spec.yaml": spec_yaml(spec)})
    assert read_spec(str(tmp_path / "runs/spec.yaml"))[0].ensemble.plugins == {"scaled": {"gain": 2.0}}


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        ("\n\ndef fit(:", {}, r"cannot be imported. .*own.py, line 3: "),
        ("\nimport nowhere", {}, r"own.py, line 2: ModuleNotFoundError: No module named 'nowhere'"),
        ("raise SystemExit(3)", {}, r"own.py, line 1: SystemExit"),
        ("METHODS = 1", {}, "has no 'METHOD'"),
        ("METHOD = 1", {}, "must be a widin.plugins.Method"),
        ("", {"method": "other.py:METHOD"}, "Found no 'other.py'"),
        ("", {"method": "own.py"}, "own.py:METHOD"),
        ("", {"method": "colorsys:METHOD"}, "Python's module 'colorsys'"),
        (SCALED.format(helper="math"), {}, r"own.py:METHOD failed. .*own.py, line 8: ImportError"),
        (SCALED.format(helper="math"), {"plugins.own.gian": 1}, "plugins.own.gian: .*Did you mean 'gain'"),
        (
            SCALED.format(helper="math"),
            {"search.space": {"plugins.own.gain": {"grid": ["x"]}}},
            "valid number",
        ),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(workshop, tmp_path, text, changes, message):
    write(tmp_path, {"own.py": text})
    with pytest.raises(InputError, match=message):
        fitted(workshop, tmp_path, {"method": "own.py:METHOD"} | changes)


@pytest.mark.parametrize(("stage", "field"), [("projector", "worded"), ("head", "invariant")])
def test_a_loss_term_is_minimised_and_changes_only_its_stage(workshop, tmp_path, stage, field):
    write(tmp_path, {"terms.py": f"def first(batch):\n    return batch.{field}[:, 0]"})
    term, name = {"function": "terms.py:first", "stage": stage}, {"projector": "word"}.get(stage, stage)

    def run(weight):
        changes = {"loss.terms.low": term | {"weight": weight}, "projector.epochs": 3}
        return fitted(workshop, tmp_path, changes)[1]

    def last(runner):
        found, inputs = runner.last(name)
        return workshop.stored.run(found, **inputs)["curve/term_low"][-1]

    off, faint, strong = run(0), run(1e-6), run(100)
    assert off.ids("word", "head") == workshop.recorded({"projector.epochs": 3}).ids("word", "head")
    assert last(strong) < last(faint)
    assert (strong.ids("word") == off.ids("word")) == (stage == "head")
    write(tmp_path, {"terms.py": f"def first(batch):\n    return batch.{field}[:, 1]"})
    assert run(100).ids(name) != strong.ids(name)


def test_a_searched_weight_is_not_called_idle_and_an_unread_term_is(workshop, tmp_path):
    write(tmp_path, {"terms.py": "def first(batch): ..."})
    changes = {
        "loss.terms.low.function": "terms.py:first",
        "search.space": {"loss.terms.low.weight": {"grid": [0, 2]}},
    }
    plan = workshop.plan(tmp_path, changes)
    assert (spec_warnings(plan), plan.notes[-1]) == (
        [],
        f"This spec runs Python code from {tmp_path / 'terms.py'}.",
    )
    assert (
        "loss.terms.low is unused" in spec_warnings(workshop.plan(tmp_path, changes | {"method": "mlp"}))[-1]
    )


def trained(data, _):
    network = nn.Sequential(
        Residual(32, 8),
        Normalize(),
        nn.Linear(32, 16),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(16, data.classes),
    ).to(data.x.device)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(data.x), data.labels).backward()
        optimizer.step()
    return network


def unseeded(data, settings):
    network = trained(data, settings)
    network[-1].bias.data += (
        1e-3 * torch.rand(1, generator=torch.Generator().manual_seed(torch.seed())).item()
    )
    return network


def test_the_contract_passes_sound_methods():
    assert check_contract(runpy.run_path(str(EXAMPLE))["METHOD"], {"shrinkage": 0.2}) is None
    assert check_contract(Method("trained", trained)) is None


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda data, _: nn.Linear(32, data.classes), "must learn"),
        (lambda data, _: nn.Linear(32, 2), "4 outputs"),
        (lambda data, _: nn.Sequential(nn.Tanh(), nn.Linear(32, 4)), "holds a Tanh"),
        (lambda data, _: data.x, "must return a torch.nn.Module"),
        (unseeded, "must repeat"),
    ],
)
def test_the_contract_names_the_rule_that_is_broken(fit, message):
    with pytest.raises((AssertionError, InputError), match=message):
        check_contract(Method("faulty", fit))


READING = """from functools import cache
from pathlib import Path
from torch import nn
from widin.plugins import Method

read = cache(lambda: float((Path(__file__).parent / "data" / "gain.txt").read_text()))
{at_import}

def fit(data, settings):
    with open(Path(__file__).with_name("fits.log"), "a+") as log:
        log.write("x")
    layer = nn.Linear(data.x.shape[1], data.classes)
    nn.init.constant_(layer.bias, read())
    return layer

METHOD = Method("reading", fit)
"""


@pytest.mark.parametrize("at_import", ["read()", ""])
def test_a_data_file_that_it_reads_decides_which_stage_is_reused(workshop, tmp_path, at_import):
    def bias_with(gain):
        write(tmp_path, {"reading.py": READING.format(at_import=at_import), "data/gain.txt": gain})
        plan, runner = (
            workshop.plan(tmp_path, {"method": "reading.py:METHOD"}),
            pipeline_in(tmp_path / "runs"),
        )
        tensors = plan.ensembles[0].fit(runner).members[0].head.tensors()
        sweep.write_trial(make_trial(0, stages=list(runner.used)))
        return next(tensor for name, tensor in tensors.items() if name.endswith("bias"))[0].item()

    sweep = start_sweep(Place.parse(tmp_path / "runs"))
    assert [*map(bias_with, ["1", "20", "1", "20"])] == [1, 20, 1, 20]
    assert (tmp_path / "fits.log").read_text() == "xx"
    check_data_files(sweep)
    write(tmp_path, {"data/gain.txt": "300"})
    with pytest.raises(InputError, match=r"read an earlier .*gain\.txt"):
        check_data_files(sweep)
