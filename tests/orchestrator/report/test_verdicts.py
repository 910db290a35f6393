import numpy as np
import pyarrow as pa
import pytest

from orchestrator.report.bootstrap import difference_interval
from orchestrator.report.tables import comparison_tables
from orchestrator.report.verdicts import read_verdict, verdict
from orchestrator.storage.place import Place
from orchestrator.storage.results import Spread
from tests.support.sweeps import finished_sweep, make_results, prediction_rows, start_sweep
from widin.core.errors import InputError


def interval(first, second):
    """Each is domain -> whether each seed got each image right [S, N]."""
    rows = [
        prediction_rows(method, seed, domain, np.ones(len(right), int), np.asarray(right, int))
        for method, domains in (("a", first), ("b", second))
        for domain, seeds in domains.items()
        for seed, right in enumerate(seeds)
    ]
    return difference_interval(pa.concat_tables(rows), "a", "b", list(first))


def first_right(count, images=1000):
    return np.arange(images) < count


def test_the_interval_is_that_of_the_paired_difference():
    # They differ on 2% of the images. Unpaired, the interval would be five times as wide.
    half_width = 196 * np.sqrt(0.02 * 0.98 / 1000)
    found = interval({"d": [first_right(520)]}, {"d": [first_right(500)]})
    assert found == pytest.approx((2 - half_width, 2 + half_width), abs=0.15)


def test_one_lucky_seed_is_noise():
    baseline = {"d": [first_right(500)]}
    assert interval({"d": [first_right(520)] * 3}, baseline)[0] > 0
    assert interval({"d": [first_right(600), first_right(480), first_right(480)]}, baseline)[0] < 0


def test_equally_many_seeds_are_paired():
    ours, theirs = ([first_right(count + lead) for count in (200, 500, 800)] for lead in (30, 0))
    assert interval({"d": ours}, {"d": theirs})[0] > 0


def test_domains_weigh_the_same_whatever_their_size():
    large = [first_right(500)]
    assert interval({"small": [[1] * 4], "large": large}, {"small": [[0] * 4], "large": large}) == (50, 50)


def test_different_images_cannot_be_paired():
    assert interval({"d": [[1, 1]]}, {"d": [[1, 1, 0]]}) is None


def test_a_clear_win():
    assert verdict(*make_results()) == (
        "On the mean of 3 target domains, best (widin) came first with 80.3%, 9.8 points ahead of "
        "the baseline aligned, which is beyond the noise (95% interval +4.9 to +14.7, "
        "paired over test images and seeds)."
    )


def test_a_baseline_can_win():
    methods = {"best": ("best (widin)", 0.5, 3), "lads": ("LADS", 0.81, 2), "zero": ("zero-shot", 0.78, 1)}
    results, predictions = make_results(methods=methods, targets=["sketch"], selection="oracle")
    results.methods["lads"].told_target = True
    won, fared, oracle = verdict(results, predictions).split("; ")
    assert won.startswith(
        "On the target domain (sketch), the baseline LADS, which was told the target's name, came first"
    )
    assert "ahead of the baseline zero-shot, which is within the noise" in won
    assert fared.startswith(
        f"the search's choice, best (widin), reached {results.methods['best'].target:.1f}%"
    )
    assert "beyond the noise" in fared
    assert "oracle" in oracle


def test_a_tie_is_no_win():
    results, predictions = make_results(
        methods={"best": ("ours", 1, 2), "probe": ("probe", 1, 1)}, targets=[]
    )
    assert (
        verdict(results, predictions)
        == "On the source's test images (photo), ours tied with probe at 100.0%."
    )


def test_a_single_method():
    assert "no other method" in verdict(*make_results(methods={"best": ("ours", 0.5, 1)}))


def test_damaged_predictions_give_no_claim_about_noise(tmp_path):
    sweep = finished_sweep(Place.parse(tmp_path))
    assert read_verdict(sweep) == verdict(*make_results())
    (sweep / "predictions.parquet").write((sweep / "predictions.parquet").read()[:-20])
    assert "could not be tested" in read_verdict(sweep)


def test_an_unfinished_sweep_has_no_verdict(tmp_path):
    with pytest.raises(InputError, match="no results yet"):
        read_verdict(start_sweep(Place.parse(tmp_path)))


def test_exact_copies_stand_beside_the_accuracy():
    results, predictions = make_results(targets=(), exact_copies={"photo": 12})
    assert verdict(results, predictions).endswith(
        "12 of those 200 test images are exact copies of training images."
    )
    assert comparison_tables(results)[0].header[1] == "photo (source), 12 of 200 seen in training"


def test_a_balanced_interval_counts_a_rare_class_as_much_as_a_common_one():
    labels = (np.arange(1000) < 10).astype(int)
    rows = [prediction_rows("a", 0, "d", labels, labels), prediction_rows("b", 0, "d", labels, 0 * labels)]
    assert difference_interval(pa.concat_tables(rows), "a", "b", ["d"], by_class=True) == (50, 50)
    assert difference_interval(pa.concat_tables(rows), "a", "b", ["d"])[1] < 2


@pytest.mark.parametrize(
    ("ranked_by", "said"),
    [
        ("accuracy", "balanced accuracy is 50.0%"),
        ("balanced accuracy", "by balanced accuracy, the baseline probe came first with 90.0%"),
    ],
)
def test_imbalanced_results_show_balanced_accuracy_and_the_largest_class(ranked_by, said):
    results, predictions = make_results(targets=(), ranked_by=ranked_by, majority_share={"source": 97.8})
    for key, row in results.methods.items():
        row.balanced = {"source": Spread(mean=90 if key == "linear_probe" else 50, std=0)}
    assert said in verdict(results, predictions)
    assert "largest class gets 97.8%" in verdict(results, predictions)
    assert comparison_tables(results)[0].header[2] == "Balanced, source (largest class: 97.8%)"
