"""A release changes a bundled spec or a default between two starts of one command."""

import json

import pytest

from orchestrator.spec import bundled
from orchestrator.spec.document import spec_yaml
from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.sweep.identity import continued, new_record
from orchestrator.sweep.resuming import as_stored, resumed
from tests.support.sweeps import make_trial
from tests.support.workshop import nested
from widin.core.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")


class Releases:
    def __init__(self, workshop, folder):
        self.workshop, self.shipped = workshop, folder / "search_spaces"
        self.shipped.mkdir()
        self.sweep = SweepFolder(Place.parse(folder / "runs/sweeps/ready"))
        self.command = [f"data.root={workshop.data}", "data.source=photo", "name=ready"]

    def ship(self, values, name="ready"):
        (self.shipped / f"{name}.yaml").write_text(json.dumps(nested(values)))

    def ship_first(self):
        space = {"head.lr": {"loguniform": [1e-4, 1e-2]}, "head.scale": {"uniform": [0, 1]}}
        self.ship(
            {
                "encoders.image": self.workshop.clip,
                "head.epochs": 20,
                "search": {"trials": 4, "space": space},
                "compare.rows": {"k = 0.5": {"head.scale": 0.5}},
            }
        )

    def ship_second(self):
        separate = {"image": self.workshop.vit, "text": self.workshop.bert, "align": "linear"}
        self.ship(
            {
                "candidates": {"vit": separate, "clip": {"image": self.workshop.clip}},
                "prompts.sets": {"short": ["{a} {class}"]},
                "head.temperature": 0.02,
                "search": {"trials": 8, "space": {"head.lr": {"choice": [0.1, 0.2]}}},
            }
        )

    def start(self, *assignments, spec="ready"):
        """As a sweep opens. Gives its spec, and the keys that the note names."""
        asked, document = read_spec(spec, [*self.command, *assignments])
        found = resumed(asked, document, self.sweep)
        plan = make_plan(found.spec, document)
        record = new_record(plan)
        if self.sweep.has_results():
            record = continued(self.sweep.record(), record, plan)
        (self.sweep / "spec.yaml").write(spec_yaml(plan.spec))
        self.sweep.write_record(record)
        self.sweep.write_trial(make_trial(0))
        return found

    def edit_record(self, **fields):
        self.sweep.write_record(self.sweep.record().model_copy(update=fields))


@pytest.fixture
def releases(workshop, tmp_path, monkeypatch):
    releases = Releases(workshop, tmp_path)
    monkeypatch.setattr(bundled, "FOLDER", releases.shipped)
    releases.ship_first()
    return releases


@pytest.mark.parametrize("knows_what_was_given", [True, False])
def test_the_same_command_goes_on_under_the_stored_settings(releases, knows_what_was_given):
    first = releases.start("seed=3")
    assert releases.start("seed=3").kept == first.kept == []
    if not knows_what_was_given:
        releases.edit_record(given=None)
    releases.ship_second()

    for _start in range(2):
        again = releases.start("seed=3")
        assert again.spec.model_dump() == first.spec.model_dump()
        assert {"head.epochs", "candidates.vit", "search.space.head.scale"} <= set(again.kept)
    assert "goes on under its stored settings" in again.note


def test_stored_candidates_outlive_a_release_that_has_none(releases):
    releases.ship_second()
    first = releases.start()
    releases.ship_first()
    assert releases.start().spec.model_dump() == first.spec.model_dump()


def test_more_trials_extend_it_and_the_machines_settings_are_todays(releases):
    releases.start("resources.cpus_per_worker=2")
    releases.edit_record(given=None)
    releases.ship_second()
    spec = releases.start("search.trials=6").spec
    assert (spec.search.trials, spec.head.epochs, spec.resources.cpus_per_worker) == (6, 20, None)


@pytest.mark.parametrize(
    ("before", "after", "difference"),
    [
        ([], ["head.epochs=7"], "head.epochs: 20 -> 7"),
        (["seed=3"], [], "seed: 3 -> 0"),
        (["seed=3"], ["seed=4"], "seed: 3 -> 4"),
    ],
)
def test_only_what_the_user_changed_is_refused(releases, before, after, difference):
    releases.start(*before)
    releases.ship_second()
    with pytest.raises(InputError) as caught:
        releases.start(*after)
    assert str(caught.value).splitlines()[1:-1] == [f"  {difference}"]


def test_an_encoder_that_the_user_names_is_not_overruled_by_stored_candidates(releases, workshop):
    releases.ship_second()
    releases.start()
    with pytest.raises(InputError, match="another spec"):
        releases.start(f"encoders.image={workshop.clip}")


def test_another_bundled_spec_under_the_same_name_is_refused(releases, workshop):
    releases.start()
    releases.ship({"encoders.image": workshop.clip}, "other")
    with pytest.raises(InputError, match=r"head\.epochs: 20"):
        releases.start(spec="other")


def test_a_users_file_counts_and_an_uploaded_copy_of_a_bundled_one_does_not(releases, tmp_path):
    (copy := tmp_path / "job/search_spaces/ready.yaml").parent.mkdir(parents=True)
    copy.write_text((releases.shipped / "ready.yaml").read_text())
    releases.start(spec=copy)
    copy.write_text(copy.read_text().replace("20", "30"))
    with pytest.raises(InputError, match=r"head\.epochs: 20 -> 30"):
        releases.start(spec=copy)
    (releases.shipped / "ready.yaml").write_text(copy.read_text())
    assert releases.start(spec=copy).kept == ["head.epochs"]


def test_a_changed_default_and_a_later_key_keep_the_values_that_the_sweep_ran_with(releases):
    releases.start()
    settings = releases.sweep.record().settings | {"head.weight_decay": 0.5}
    del settings["restyle.assign"]
    releases.edit_record(settings=settings)
    audited = as_stored(
        read_spec(releases.sweep.place.local / "spec.yaml")[0], releases.sweep, releases.sweep.record()
    )
    for spec in (audited, releases.start().spec):
        assert (spec.head.weight_decay, spec.restyle.assign) == (0.5, "position")


def test_a_sweep_without_results_takes_todays_settings_once_the_user_changes_any(releases):
    releases.start()
    (releases.sweep / "trials").remove()
    releases.ship_second()
    assert releases.start().spec.head.epochs == 20
    (releases.sweep / "trials").remove()
    assert releases.start("seed=1").spec.candidates
