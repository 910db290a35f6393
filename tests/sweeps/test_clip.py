"""WIDIn's default schedule, with OpenAI's CLIP on real birds."""

import json

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_widin_keeps_up_with_a_tuned_probe(command, real_data, openai_clip, tmp_path, results_of):
    root = real_data / "CUB_200_2011"
    left_out = dict.fromkeys(sorted(folder.name for folder in (root / "images").iterdir())[5:])
    spec = {
        "extends": "cub",
        "data": {"root": str(root), "relabel": left_out},
        "encoders": {"image": openai_clip},
        "projector": {"steps": 100},
        "refit": False,
        "compare": {"baselines": ["zero_shot", "linear_probe"], "seeds": 1},
    }
    (tmp_path / "birds.yaml").write_text(json.dumps(spec))
    command("sweep", tmp_path / "birds.yaml", "--trials", 1, "--storage", tmp_path, "--tracking-uri", "none")
    results = results_of(tmp_path, "birds")
    accuracy = {name: row["source"] for name, row in results["methods"].items()}
    assert accuracy["best"] >= max(70, accuracy["linear_probe"] - 4, accuracy["zero_shot"] + 10), accuracy
    assert [run["curves"]["feature"][-1][0] for run in results["trainings"] if run["stage"] == "head"] == [
        1880
    ]
