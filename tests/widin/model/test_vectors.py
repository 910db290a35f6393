import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

import widin
from orchestrator.cli.commands import cli
from tests.support.workshop import CLASSES
from widin.model.folder import save
from widin.model.layers import unit


@pytest.fixture(scope="module")
def second_member(workshop, tmp_path_factory):
    """A model whose WIDIn head is on its second tower, which was aligned."""
    members = [
        {"weight": 1, "changes": {"method": "class_means"}},
        {"weight": 1, "changes": workshop.separate_towers()},
    ]
    ensemble, folder = workshop.ensemble({"members": members}), tmp_path_factory.mktemp("vectors")
    save(ensemble.with_vectors(workshop.stored), CLASSES, folder, {})
    return folder, {step.stage.name: step for step in ensemble.heads[1].steps}


def test_the_vectors_are_those_that_training_saw(workshop, second_member):
    folder, steps = second_member
    model, files = widin.load(folder, precision="fp32"), workshop.index.of_sources("train").files()
    image, worded, invariant = (
        torch.tensor(model.embed(files, kind)) for kind in ("image", "worded", "invariant")
    )
    torch.testing.assert_close(image, workshop.compute(steps["align"])["x"], atol=1e-4, rtol=0)
    torch.testing.assert_close(worded, workshop.compute(steps["word"])["worded"][0], atol=1e-4, rtol=0)
    ((_, (*_, disentangler, _)),) = model.opened.model.members[1].head.branches
    torch.testing.assert_close(invariant, unit(disentangler(image)), atol=1e-4, rtol=0)
    assert not torch.allclose(invariant, image, atol=1e-3)


def test_the_command_writes_each_path_with_its_vector(workshop, second_member, tmp_path):
    arguments = [
        second_member[0],
        workshop.data / "sketch",
        "--kind",
        "worded",
        "--output",
        tmp_path / "out.parquet",
    ]
    CliRunner().invoke(cli, ["embed", *map(str, arguments)], catch_exceptions=False)
    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (list(table), len(table["path"])) == (["path", "embedding"], 42)
    np.testing.assert_allclose(
        table["embedding"], widin.load(second_member[0]).embed(table["path"], "worded"), atol=1e-6
    )


def test_any_model_has_image_vectors_and_says_which_it_lacks(workshop):
    model, file = widin.load(workshop.saved_model), workshop.data / "photo/tench/0.png"
    assert np.linalg.norm(model.embed(file), axis=1) == pytest.approx([1])
    for images, kind, cause in (
        (file, "worded", "no worded vectors"),
        (file, "word", "kind is"),
        (b"", "image", "image 0"),
    ):
        with pytest.raises(widin.InputError, match=cause):
            model.embed(images, kind)
