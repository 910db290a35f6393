import re

import pytest

from orchestrator.report import compare_sweeps, write_report
from orchestrator.storage.place import Place
from orchestrator.storage.results import Audit, AuditedTrial, Results, Spread
from tests.support.sweeps import finished_sweep, make_trial

ALONE = {"best": ("widin", 0.8, 1)}


@pytest.fixture
def storage(tmp_path):
    return Place.parse(tmp_path)


def report(sweep):
    write_report(sweep)
    return (sweep / "report.html").read().decode()


def sections(page):
    return re.findall(r'<section id="([\w-]+)"', page)


def bare_run(storage, name="run", **options):
    trial = make_trial(0, params={}, objective=None, loss=None, curves={})
    return finished_sweep(storage, name, [trial], **{"methods": ALONE} | options)


def test_a_run_without_targets_or_validation_shows_only_what_it_has(storage):
    sweep = bare_run(storage, targets=[])
    (sweep / "exhibits.json").write('{"format": 1, "wor')
    page = report(sweep)
    assert sections(page) == ["methods", "data"]
    assert "None" not in page


def test_a_large_conditional_search_gives_a_small_file(storage):
    trials = [make_trial(n, "failed" if n % 10 == 9 else "complete", curves={}) for n in range(1000)]
    for trial in trials[::2]:
        trial.params = {"method": None, "flag": trial.number % 4 == 0}
    classes = [f"species {n}" for n in range(8142)]
    page = report(finished_sweep(storage, trials=trials, classes=classes, methods=ALONE))
    assert sections(page) == ["methods", "search", "parameters", "data"]
    assert "8,142 classes" in page
    assert "and 80 more" in page
    assert len(page) < 1_500_000


def test_an_audit_of_another_choice_is_marked_as_old(storage):
    sweep = bare_run(storage)
    for chosen, old in ((0, False), (5, True)):
        trials = [AuditedTrial(number=0, objective=1, target=2)]
        Audit(trials=trials, chosen=chosen, spearman=None, regret=0).write(sweep / "audit.json")
        assert ("changed since this audit" in report(sweep)) == old


def test_tables_follow_the_results(storage):
    sweep = bare_run(storage)
    results = Results.read(sweep / "results.json")
    (sweep / "tables/notes.md").write("mine")
    for title, stem in (("../Top-k", "1-top-k"), ("猫", "1-table")):
        results.methods["best"].details = {title: {"top-5": Spread(mean=90, std=0)}}
        results.write(sweep / "results.json")
        write_report(sweep)
        expected = {f"{name}.{suffix}" for name in ("comparison", stem) for suffix in ("md", "tex", "csv")}
        assert set((sweep / "tables").files()) == expected | {"notes.md"}


def test_sweeps_on_the_same_images_are_ranked(storage, tmp_path):
    weak = bare_run(storage, "weak", methods={"best": ("probe", 0.5, 2)})
    strong = bare_run(storage, "strong", selection="oracle")
    strong.write_record(strong.record().model_copy(update={"settings": {"method": "other", "head.lr": 1e-4}}))
    compare_sweeps([weak, strong], tmp_path / "new/both.html")
    page = (tmp_path / "new/both.html").read_text(encoding="utf-8")
    assert re.search(
        r'"verdict">.*strong \(oracle\): widin came first.*of weak: probe, which is beyond', page
    )
    assert '"row">method<' in page
    assert '"row">head.lr<' not in page


def test_sweeps_on_other_images_are_not_ranked(storage, tmp_path):
    first, second = bare_run(storage / "a"), bare_run(storage / "b")
    second.write_record(second.record().model_copy(update={"data": {"sketch": "changed"}}))
    compare_sweeps([first, second], tmp_path / "both.html")
    page = (tmp_path / "both.html").read_text(encoding="utf-8")
    assert "cannot be ranked" in page
    assert f"{first.place}: widin" in page
    assert f"{second.place}: widin" in page
