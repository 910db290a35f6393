"""Pretrained models on samples of PACS and CUB. They take many minutes."""

import json

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.on_demand]
MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def run(command, tmp_path, results_of):
    def results(**spec):
        (tmp_path / "real.yaml").write_text(json.dumps(spec))
        command("run", tmp_path / "real.yaml", "--storage", tmp_path)
        return results_of(tmp_path, "real-run")

    return results


def test_fine_tuning_a_resnet_on_two_workers_lowers_the_loss(run, real_data):
    results = run(
        data={"root": str(real_data / "pacs"), "source": "photo"},
        encoders={"image": "timm:resnet18.a1_in1k", "image_size": 112, "text": MINILM},
        align={"mode": "finetune", "workers": 2, "epochs": 5, "batch_size": 64},
        method="zero_shot",
        compare={"baselines": [], "seeds": 1},
    )
    losses = [loss for _, loss in results["curves"]["finetune/loss"]]
    assert losses[-1] < 0.8 * losses[0]


def test_siglip_zero_shot_on_pacs(run, real_data):
    results = run(
        data={"root": str(real_data / "pacs"), "source": "photo"},
        encoders={"image": "hf:google/siglip-base-patch16-224"},
        method="zero_shot",
        compare={"baselines": [], "seeds": 1},
    )
    assert results["saved_model"]["target"] >= 94
