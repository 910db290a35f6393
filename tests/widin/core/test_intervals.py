import numpy as np
import pytest

from widin.core.intervals import paired_interval


@pytest.mark.parametrize(("images", "better", "worse"), [(20, 0.2, 0.05), (100, 0.1, 0.02), (500, 0.1, 0.15)])
def test_the_paired_interval_holds_the_true_difference_about_19_times_in_20(images, better, worse):
    draws = np.random.default_rng(0).multinomial(images, [better, worse, 1 - better - worse], 2000)
    ends = np.array([paired_interval(gained, lost, images) for gained, lost, _ in draws])
    truth = 100 * (better - worse)
    assert 0.93 < ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean() < 0.98
