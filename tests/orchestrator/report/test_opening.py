import pytest
from click.testing import CliRunner

from orchestrator.cli.commands import cli
from orchestrator.report.opening import opening
from orchestrator.report.page import write_report
from orchestrator.report.verdicts import against_the_rest, read_predictions, read_results
from orchestrator.storage.place import Place
from orchestrator.storage.results import NOTHING_LEARNT, Trust
from orchestrator.sweep.draft import Draft
from tests.support.sweeps import finished_sweep, make_results


def test_it_says_how_good_the_model_is_and_what_to_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trust = {"sketch": Trust(calibration_error=0, sure=0, sure_accuracy=None)}
    sweep = finished_sweep(Place.parse("my runs"), trust=trust)
    top = opening(sweep, read_results(sweep), read_predictions(sweep))
    accuracy, lead, sure = top.quality
    assert accuracy.startswith("Its accuracy is 80.3% on the mean of 3 target domains")
    assert lead.endswith("9.8 points ahead of the best baseline, aligned. The gap is beyond the noise.")
    assert sure.startswith("It marks 0% of its answers")
    assert top.steps[0][1] == "widin-orch predict 'my runs/sweeps/pacs/model' IMAGES"
    assert 'widin.load("my runs/sweeps/pacs/model")' in top.python


def test_a_drafted_report_names_the_model_where_it_will_lie(tmp_path):
    sweep = finished_sweep(Place.parse(tmp_path))
    drafted = opening(Draft.of(sweep), read_results(sweep), read_predictions(sweep))
    assert f'widin.load("{sweep / "model"}")' in drafted.python


@pytest.mark.parametrize(
    ("ours", "theirs", "said"),
    [
        (0.5, 0.9, "behind the best baseline, probe. The gap is beyond the noise."),
        (0.8, 0.8, "The gap is within the noise."),
        (1, 1, "It is level with the best baseline, probe."),
    ],
)
def test_a_loss_or_a_tie_is_said_as_plainly_as_a_win(ours, theirs, said):
    methods = {"best": ("ours", ours, 1), "linear_probe": ("probe", theirs, 1)}
    assert against_the_rest(*make_results(methods=methods)).endswith(said)


def test_that_nothing_was_learnt_comes_first_and_no_use_is_suggested(tmp_path):
    alarm = f"{NOTHING_LEARNT}: do not use it."
    sweep = finished_sweep(Place.parse(tmp_path), warnings=["Another warning.", alarm])
    write_report(sweep)
    for text in (
        CliRunner().invoke(cli, ["status", str(sweep.place)]).output,
        (sweep / "report.html").read().decode(),
    ):
        assert text.index(alarm) < text.index("The saved model is") < text.index("Another warning.")
        assert "widin-orch predict" not in text
