import numpy as np
import pytest
import torch
from sklearn.covariance import ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from widin.core.stage import Context, MemoryRunner
from widin.model.layers import unit
from widin.training.closed_form import LDA, RIDGE, SPREAD

each_stage = pytest.mark.parametrize(
    ("stage", "setting"), [(RIDGE, {"penalty": 0.3}), (LDA, {"shrinkage": 0.5})]
)
each_shape = pytest.mark.parametrize("width", [8, 200], ids=["more images", "more features"])


def clusters(labels, width):
    random = torch.Generator().manual_seed(0)
    return unit(
        3
        + torch.randn(4, width, generator=random)[labels]
        + torch.randn(len(labels), width, generator=random)
    )


def fitted(stage, x, labels, classes, **setting):
    """The centred embeddings, and their logits."""
    runner = MemoryRunner(Context(torch.device("cpu")))
    found = runner.run(stage, embeddings={"x": x}, labels=labels, classes=classes, **setting)
    centred = unit(x - found["centre"])
    return centred.double().numpy(), (centred @ found["weight"].T + found["bias"]).numpy()


def assert_same_but_for_scale(logits, expected):
    np.testing.assert_allclose(logits, SPREAD * expected / expected.std(1).mean(), atol=2e-3)


@each_shape
def test_ridge_is_scikit_learns_with_every_class_counting_the_same(width):
    labels = torch.tensor([0] * 40 + [1] * 15 + [2] * 5)
    x, logits = fitted(RIDGE, clusters(labels, width), labels, 3, penalty=0.3)
    weights = (20 / torch.bincount(labels)[labels]).numpy()
    assert_same_but_for_scale(
        logits, Ridge(0.3, fit_intercept=False).fit(x, np.eye(3)[labels], weights).predict(x)
    )


@each_shape
def test_lda_has_scikit_learns_directions_at_equal_lengths(width):
    labels = torch.arange(60) % 3
    x, logits = fitted(LDA, clusters(labels, width), labels, 3, shrinkage=0.4)
    reference = LinearDiscriminantAnalysis("lsqr", covariance_estimator=ShrunkCovariance(shrinkage=0.4))
    reference.fit(x, labels)
    lengths = np.sqrt((reference.coef_ * reference.means_).sum(1))
    assert_same_but_for_scale(logits, x @ reference.coef_.T / lengths)


@each_stage
def test_one_image_a_class_is_enough_and_a_class_without_any_never_wins(stage, setting):
    labels = torch.tensor([0, 1, 3])
    _, logits = fitted(stage, clusters(labels, 16), labels, 4, **setting)
    assert logits.argmax(1).tolist() == [0, 1, 3]
    assert (logits[:, 2] <= logits.min(1) + 1e-3 * abs(logits.min())).all()


@each_stage
@each_shape
def test_moving_away_from_the_sources_mean_favours_no_class(stage, setting, width):
    labels = torch.arange(60) % 3
    x = clusters(labels, width)

    def favour(**more):
        found = MemoryRunner(Context(torch.device("cpu"))).run(
            stage, embeddings={"x": x}, labels=labels, classes=3, **setting, **more
        )
        return (found["weight"] @ unit(x.mean(0))).abs().max()

    assert favour(ignore_mean=True) < favour() / 100
    assert (
        fitted(stage, x, labels, 3, **setting, ignore_mean=True)[1].argmax(1) == labels.numpy()
    ).mean() > 0.8
