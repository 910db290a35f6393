import base64
import html
import re
from xml.etree import ElementTree

import pytest

from orchestrator.report import result_plots, search_plots
from orchestrator.report.confusion import confusion
from orchestrator.report.page import compare_sweeps, write_report
from orchestrator.report.tables import comparison_tables
from orchestrator.storage.place import Place
from orchestrator.storage.results import (
    Audit,
    AuditedTrial,
    Results,
    SavedEncoder,
    SavedHead,
    Spread,
    Training,
)
from tests.support.sweeps import finished_sweep, make_results, make_trial, prediction_rows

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
    assert sections(page) == ["methods", "answers", "data"]
    assert "None" not in page


def test_a_large_conditional_search_gives_a_small_file(storage):
    trials = [make_trial(n, "failed" if n % 10 == 9 else "complete", curves={}) for n in range(1000)]
    for trial in trials[::2]:
        trial.params = {"method": None, "flag": trial.number % 4 == 0}
    classes = [f"species {n}" for n in range(8142)]
    page = report(finished_sweep(storage, trials=trials, classes=classes, methods=ALONE))
    assert sections(page) == ["methods", "answers", "search", "parameters", "data"]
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
    results = Results.read(strong / "results.json")
    results.model_copy(update={"chosen": {"method": "chosen one"}}).write(strong / "results.json")
    compare_sweeps([weak, strong], tmp_path / "new/both.html")
    page = (tmp_path / "new/both.html").read_text(encoding="utf-8")
    assert re.search(
        r'"verdict">.*strong \(oracle\): widin came first.*of weak: probe, which is beyond', page
    )
    assert re.search(r'(?s)"row">method<.*?>widin<.*?>chosen one<', page)
    assert '"row">head.lr<' not in page


def test_sweeps_on_other_images_are_not_ranked(storage, tmp_path):
    first, second = bare_run(storage / "a"), bare_run(storage / "b")
    second.write_record(second.record().model_copy(update={"data": {"sketch": "changed"}}))
    compare_sweeps([first, second], tmp_path / "both.html")
    page = (tmp_path / "both.html").read_text(encoding="utf-8")
    assert "cannot be ranked" in page
    assert f"{first.place}: widin" in page
    assert f"{second.place}: widin" in page


def test_the_top_says_what_the_model_is(storage):
    heads = [SavedHead(trial=number, kind="linear probe") for number in (11, 9, 10)]
    page = report(bare_run(storage, members=[SavedEncoder(encoder="hf:facebook/dinov2-small", heads=heads)]))
    sentence = "an average of 3 linear probes (trials 11, 9, 10) on facebook/dinov2-small"
    assert sentence in page.partition("</header>")[0]


def test_a_perfect_score_on_few_images_has_an_interval_and_baselines_are_named(storage):
    methods = {"best": ("widin", 1, 3), "zero_shot": ("aligned", 0.5, 1)}
    page = report(bare_run(storage, methods=methods, images=19, targets=[]))
    assert "(83.2 to 100.0)" in page
    assert page.count('<span class="tag">baseline</span>') == 1
    assert "gives each image the class whose prompt is nearest" in page


def test_a_source_called_source_is_named_once():
    assert comparison_tables(make_results(source="source")[0])[0].header[1] == "source"


def test_the_confusion_matrix_keeps_the_classes_that_are_confused():
    results, _ = make_results(classes=[f"c{n}" for n in range(40)], targets=["sketch"])
    found = confusion(results, prediction_rows("best", 0, "sketch", [38, 38, 38, 39, 0], [39, 39, 38, 39, 0]))
    assert (found.classes[-2:], found.left_out) == (["c38", "c39"], 24)
    assert [row[-3:] for row in found.counts[-2:]] == [[1, 2, 0], [0, 1, 0]]


def test_no_accuracy_axis_passes_100():
    results, _ = make_results(
        [make_trial(n, objective=100) for n in range(3)], methods={"best": ("a", 1, 1), "b": ("b", 1, 1)}
    )
    for drawing in (*search_plots.history(results, [0]), *result_plots.ranking(results)):
        texts = ElementTree.fromstring(base64.b64decode(drawing.partition(",")[2])).itertext()
        assert max(float(text) for text in texts if re.fullmatch(r"[\d.]+", text)) == 100


def test_each_curve_is_labelled_with_its_own_trial_and_encoder(storage):
    heads = [SavedHead(trial=number, kind="WIDIn classifier") for number in (7, 3, 5)]
    members = [
        SavedEncoder(encoder="hf:a", heads=[*heads[:2], SavedHead(trial=7, kind="ridge classifier")]),
        SavedEncoder(encoder="hf:b", heads=heads[2:]),
    ]
    trainings = [
        Training(stage="head", encoder=encoder, heads=[head], curves={"loss": [(1, 2), (2, head.trial)]})
        for encoder, head in zip(("hf:a", "hf:a", "hf:b"), heads, strict=True)
    ]
    page = html.unescape(report(bare_run(storage, members=members, trainings=trainings)))
    section = page.partition('id="curves"')[2].partition("</section>")[0]
    assert re.findall("<h3>(.*)</h3>", section) == [
        "Stage 'head' on a, for the WIDIn classifier (trials 7, 3)",
        "Stage 'head' on b, for the WIDIn classifier (trial 5)",
    ]
    drawing = ElementTree.fromstring(base64.b64decode(re.findall('base64,([^"]*)', section)[0]))
    assert [text for text in drawing.itertext() if text.startswith("trial")] == ["trial 7", "trial 3"]
    assert "not trained in epochs: ridge classifier." in section


def test_stored_curves_of_an_unknown_head_are_not_called_the_whole_models(storage):
    members = [SavedEncoder(encoder="a", heads=[SavedHead(trial=number, kind="probe") for number in (0, 1)])]
    assert "did not store which" in report(finished_sweep(storage, members=members, methods=ALONE))
