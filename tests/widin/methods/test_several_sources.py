from dataclasses import replace

import pytest
import torch

from orchestrator.spec.warnings import spec_warnings
from widin.core.errors import InputError
from widin.data import DataConfig, build_index
from widin.evaluation.selection import Selection
from widin.methods.coral import CORAL, distance
from widin.methods.ensemble import Ensemble
from widin.methods.group_dro import GROUP_DRO
from widin.model.layers import unit
from widin.recipe.methods import CoralSettings, GroupDroSettings
from widin.recipe.rules import RULES
from widin.training.adapter import Adapter


def test_each_source_is_split_as_it_would_be_alone(workshop):
    both = workshop.both_as_sources
    for source in both.sources:
        alone = build_index(DataConfig(root=workshop.data, source=source))
        assert both.fingerprints()[source] == alone.fingerprints()[source]
    train = both.of_sources("train")
    assert train.domains == [path.split("/")[0] for path in train.paths]
    assert train.without_annotations().domains is None


def test_the_order_and_the_spelling_of_the_list_change_nothing(workshop):
    again = build_index(DataConfig(root=workshop.data, source=["Sketch", "photo", "sketch"]))
    assert again.table == workshop.both_as_sources.table
    assert DataConfig(source=["photo"]) == DataConfig(source="photo")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.source": []}, "at least one domain"),
        ({"data.source": "photo,sketch"}, r"in brackets: \[photo,sketch\]"),
        ({"method": "coral"}, "compares sources"),
        ({"search.select": "held_out_source"}, "must list several"),
        ({"data.source": ["photo", "sketch"], "data.targets": ["sketch"]}, "cannot be a target too"),
    ],
)
def test_what_needs_other_sources_is_refused(workshop, tmp_path, own_cache, changes, message):
    with pytest.raises(InputError, match=message):
        workshop.plan(tmp_path, changes)


def test_with_one_source_the_baselines_that_need_several_are_left_out(workshop, tmp_path, own_cache):
    plan = workshop.plan(tmp_path, {"compare.baselines": ["coral", "class_means", "group_dro"]})
    assert list(plan.rows) == ["class_means"]
    assert spec_warnings(plan) == ["With only one source, these are left out: coral, group_dro."]


def test_a_held_out_source_is_scored_by_a_model_that_never_saw_it(workshop):
    index, rule, recipe = (
        workshop.both_as_sources,
        Selection(RULES["held_out_source"]),
        workshop.recipe({"method": "coral"}),
    )
    sets, seen = rule.eval_sets(index, recipe.restyle), []

    def fit(task):
        seen.append(set(task.train.digests))
        return Ensemble(recipe, task).fit(workshop.stored)

    found = rule.judge(workshop.stored, fit, workshop.task(recipe), sets)
    for source, trained_on in zip(index.sources, seen, strict=False):
        scored = set(sets[f"held out {source}"].pictures.digests)
        assert scored == set(replace(index, sources=[source]).of_sources("train", "val").digests)
        assert trained_on
        assert not trained_on & scored
    assert found.objective == sum(found.metrics[f"held out {one}/accuracy"] for one in index.sources) / 2


def two_sources(noise=0.1):
    """The second is shifted, and may be noisier."""
    generator = torch.Generator().manual_seed(0)
    labels, domains = torch.arange(128) % 4, torch.arange(128) // 64
    spread = torch.where(domains == 1, noise, 0.1)[:, None]
    x = (
        torch.eye(16)[labels]
        + torch.eye(16)[8 + domains]
        + spread * torch.randn(128, 16, generator=generator)
    )
    return {"embeddings": {"x": unit(x)}, "labels": labels, "domains": domains, "classes": 4, "seed": 0}


def test_corals_distance_is_that_of_means_and_covariances():
    a, b = features = torch.randn(2, 9, 5, generator=torch.Generator().manual_seed(0))
    expected = (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
    torch.testing.assert_close(distance(features), expected)


def test_coral_brings_the_sources_together(workshop):
    def apart(weight):
        data = two_sources()
        trained = workshop.memory.run(
            CORAL, settings=CoralSettings(weight=weight, lr=0.01, epochs=100), **data
        )
        return distance(Adapter(trained).features(data["embeddings"]["x"]).view(2, 64, 16))

    assert apart(1) < apart(0) / 3


def test_group_dro_leans_on_the_harder_source(workshop):
    trained = workshop.memory.run(
        GROUP_DRO, settings=GroupDroSettings(eta=1, lr=0.01), **two_sources(noise=1)
    )
    assert trained["log_weights"].softmax(0)[1] > 0.9
