"""Images with several classes, from the table to the heads. tests/sweeps/test_multi_label.py runs a sweep."""

from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score

from tests.support.datasets import picture, save
from tests.support.encoder_zoo import ZOO, towers
from tests.support.workshop import QUICK
from widin.core.errors import InputError
from widin.data import DataConfig, build_index
from widin.encoders import load_text
from widin.fitting.lab import named_classes
from widin.methods.several_objects import matched_words
from widin.model.calibrating import fit_presence
from widin.model.kinds.several_classes import average_precisions
from widin.recipe.prompts import around_words, caption
from widin.training.loop import seeded

SETS = [("cat", "sea gull"), ("cat", "owl"), ("owl", "sea gull"), ("cat", "owl", "sea gull")]
CLASSES = ["cat", "owl", "sea gull"]
TABLES = {
    "semicolons": ["path,label", *(f"{n}.png,{'; '.join(one)}" for n, one in enumerate(SETS))],
    "commas": ["path,label", *(f'{n}.png,"{", ".join(one)}"' for n, one in enumerate(SETS))],
    "lists": ["path,labels", *(f'{n}.png,"{list(one)}"' for n, one in enumerate(SETS))],
    "rows": ["path,label", *(f"{n}.png,{label}" for n, one in enumerate(SETS) for label in (*one, one[0]))],
    "columns": [
        "path,cat,owl,sea gull",
        *(f"{n}.png,{','.join(str(int(c in one)) for c in CLASSES)}" for n, one in enumerate(SETS)),
    ],
}


def labels_in(folder, rows, **settings):
    for number in range(len(SETS)):
        save(picture("any", "photo", number), folder / f"{number}.png")
    (folder / "labels.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    index = build_index(DataConfig(root=folder, val_fraction=0, test_fraction=0, **settings))
    images = index.of_sources("train")
    found = dict(zip(images.paths, images.present, strict=True))
    return [tuple(np.array(index.classes)[found[path]]) for path in sorted(found)]


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_table_gives_the_same_labels(form, tmp_path):
    assert labels_in(tmp_path, TABLES[form], multi_label=True) == SETS


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["cat", '"cat,zebra"', "dog", "dog"], ("cat", "zebra")),
        (["cat", '"crane, bird; cat"', "dog", '"crane, bird"'], ("cat", "crane, bird")),
        (["red car", "red bus\r\n1.png,blue car", "blue bus", "red car"], ("blue car", "red bus")),
    ],
)
def test_a_column_has_one_separator_and_a_space_is_none(cells, expected, tmp_path):
    rows = ["path,labels", *(f"{n}.png,{cell}" for n, cell in enumerate(cells))]
    assert labels_in(tmp_path, rows, multi_label=True)[1] == expected


def test_a_caption_names_only_an_images_rarest_classes_where_it_has_too_many():
    present = torch.ones(3, 12, dtype=torch.bool)
    present[1:, 4:] = False
    assert named_classes(present).tolist() == [[False] * 4 + [True] * 8, *present[1:].tolist()]


def test_it_is_an_explicit_choice_and_needs_such_images(tmp_path):
    with pytest.raises(InputError, match=r"data\.multi_label=true"):
        labels_in(tmp_path, TABLES["rows"])
    with pytest.raises(InputError, match="No image of the source has several labels"):
        labels_in(
            tmp_path, ["path,label", *(f"{n}.png,{one[0]}" for n, one in enumerate(SETS))], multi_label=True
        )


def test_relabelling_reaches_every_label_of_an_image(tmp_path):
    found = labels_in(tmp_path, TABLES["rows"], multi_label=True, relabel={"cat": None, "sea gull": "gull"})
    assert found == [("gull",), ("owl",), ("gull", "owl"), ("gull", "owl")]


@pytest.mark.parametrize(
    "changes",
    [
        {"method": "mlp"},
        {"search.select": "shifted_val"},
        {"cropping.guide": "center"},
        {"loss.logit_adjustment": 1},
    ],
)
def test_what_needs_one_class_is_refused_by_its_key(changes, workshop, tmp_path, own_cache):
    with pytest.raises(InputError, match=f"{next(iter(changes))}: .*data.multi_label"):
        workshop.plan(tmp_path, {"data": workshop.collages} | changes)


def test_average_precision_is_scikit_learns_with_ties_and_weights():
    scores, present = (torch.randint(high, (40, 3), generator=seeded(high)) for high in (6, 2))
    weights = torch.randint(3, (40,), generator=seeded(0))
    for given in (None, weights):
        expected = 100 * average_precision_score(present, scores, average=None, sample_weight=given)
        assert average_precisions(scores, present.bool(), given).tolist() == pytest.approx(expected)


def test_presence_is_found_whatever_the_logits_scale_and_offsets():
    present = torch.rand(300, 3, generator=seeded(0)) < 0.3
    logits = 0.01 * (4 * present + torch.randn(300, 3, generator=seeded(1))) + torch.tensor([20, -5, 0])
    probabilities = fit_presence(logits, present).probabilities(logits.double())
    assert ((probabilities >= 0.5) == present).float().mean() > 0.95
    assert probabilities.mean().item() == pytest.approx(present.double().mean().item(), abs=0.02)


def test_words_are_matched_to_classes_at_the_least_cost():
    costs, present = torch.rand(1, 3, 4, generator=seeded(0)), torch.tensor([[False, True, False, True]])
    first, second = min(
        permutations(range(3), 2), key=lambda pair: costs[0, pair[0], 1] + costs[0, pair[1], 3]
    )
    assert matched_words(costs, present).tolist() == [[-1, first, -1, second]]


@pytest.mark.parametrize(
    ("kind", "wording"), [("clip", "exact"), ("clip", "stock"), ("siglip", "exact"), ("bert", "exact")]
)
def test_pseudo_words_that_are_real_words_give_the_captions_embedding(kind, wording, workshop, tmp_path):
    name, template = ZOO[kind].build(tmp_path / kind), "the image of {class} in red"
    tower = load_text(towers(workshop.vit, name, wording=wording).text)
    words = torch.stack([tower.token_embedding(word) for word in ("dog", "cat")])
    found = tower.phrasing(around_words(template, 2))(words[None])
    torch.testing.assert_close(found, tower.encode(["the image of dog and cat in red"]), atol=1e-4, rtol=1e-4)
    assert caption("the image of {a} {class}", ["cat", "owl"]) == "the image of a cat and an owl"
    assert caption("{a} odd photo of the {class}", ["cat", "owl"]) == "an odd photo of the cat and owl"


@pytest.mark.parametrize("changes", [{"method": "linear_probe"}, {"method": "widin"}, {"separate": True}])
def test_it_learns_which_classes_are_present(changes, workshop, tmp_path, own_cache):
    changes = (
        workshop.separate_towers() | {"align.epochs": 40, "align.lr": 0.01}
        if "separate" in changes
        else changes
    )
    learning = {"head.epochs": 30, "head.batch_size": 8, "projector.epochs": 4, "projector.lr": 0.05}
    plan = workshop.plan(tmp_path, QUICK | learning | {"data": workshop.collages} | changes)
    model = plan.ensembles[0].fit(workshop.stored)
    validation = plan.selection.judge(workshop.stored, lambda _: model, plan.task, plan.eval_sets)
    assert validation.objective > 90  # Chance is 50.
    assert "mean average precision" in plan.selection.explain()
