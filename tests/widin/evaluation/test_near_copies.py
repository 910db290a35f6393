import pytest
import torch

from widin.evaluation.near_copies import NEAR_COPIES
from widin.model.layers import unit


@pytest.mark.parametrize("shared", [0, 30], ids=["spread out", "in a narrow cone"])
def test_near_copies_are_found_at_any_scale_of_the_embeddings(workshop, shared):
    torch.manual_seed(0)
    labels = torch.arange(200) % 4
    centres = torch.randn(4, 64) + shared * torch.randn(64)
    train, others = (centres[labels] + torch.randn(200, 64) for _ in range(2))
    test = torch.cat([train[:5] + 0.1 * torch.randn(5, 64), others])
    found = workshop.memory.run(NEAR_COPIES, train={"x": unit(train)}, labels=labels, test={"x": unit(test)})
    assert found["near"].tolist() == [True] * 5 + [False] * 200


def test_one_image_a_class_gives_no_near_copy(workshop):
    x = {"x": torch.eye(3)}
    assert not workshop.memory.run(NEAR_COPIES, train=x, labels=torch.arange(3), test=x)["near"].any()
