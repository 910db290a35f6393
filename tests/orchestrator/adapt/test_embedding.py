import pytest
import torch

import widin
from orchestrator.adapt.embedding import embed_new
from orchestrator.adapt.images import read_images
from orchestrator.console.display import Display
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from tests.support.workshop import pipeline_in


@pytest.mark.usefixtures("own_cache")
def test_images_that_the_sweep_has_embedded_are_not_embedded_again(workshop, tmp_path, capsys):
    workshop.save_calibrated(tmp_path / "sweeps/tiny/model", runner=pipeline_in(tmp_path))
    sweep, opened = (
        SweepFolder(Place.parse(tmp_path / "sweeps/tiny")),
        widin.load(tmp_path / "sweeps/tiny").opened,
    )
    trained = workshop.index.of_sources("train").files()
    pictures = read_images([*trained, workshop.data / "sketch"], None, lambda done, total: None).pictures
    with Display() as display:
        (found,) = embed_new(sweep, opened, pictures, sweep.place, None, display)
    assert f"Embedding images ({len(pictures) - len(trained)})" in capsys.readouterr().out
    afresh = widin.load(sweep.place.local).embed(pictures.files(), kind="image")
    assert torch.allclose(found["x"], torch.as_tensor(afresh), atol=1e-4)
