import pickle

import pytest

from tests.support.detectors import Drawn
from widin.core.errors import InputError
from widin.restyle import Restyled, views

PICTURES = Drawn([(40, 30), (32, 32), (20, 50)])
STYLES = ["noise", "oil", "noise"]


def test_a_view_does_not_depend_on_its_neighbours_or_its_process():
    whole = Restyled(PICTURES, STYLES, seed=0)
    part = pickle.loads(pickle.dumps(whole.take([2, 1])))
    assert list(part) == [whole[2], whole[1]]
    assert part.fingerprint == Restyled(PICTURES.take([2, 1]), ["noise", "oil"], seed=0).fingerprint


def test_the_seed_changes_the_view():
    assert Restyled(PICTURES, STYLES, seed=0)[0] != Restyled(PICTURES, STYLES, seed=-1)[0]


def test_each_picture_draws_its_own_strength(monkeypatch):
    monkeypatch.setitem(views._VIEWS, "draw", lambda image, rng: rng.random())
    assert len(set(Restyled(PICTURES, ["draw"] * 3, seed=0))) == 3


def test_the_fingerprint_covers_all_that_decides_the_pixels(monkeypatch):
    seen = {
        PICTURES.fingerprint,
        Restyled(PICTURES, STYLES, 0).fingerprint,
        Restyled(PICTURES, STYLES, 1).fingerprint,
        Restyled(PICTURES, ["noise"] * 3, 0).fingerprint,
        Restyled(PICTURES.take([2, 1, 0]), STYLES, 0).fingerprint,
    }
    monkeypatch.setattr(views, "VERSION", views.VERSION + 1)
    assert len(seen | {Restyled(PICTURES, STYLES, 0).fingerprint}) == 6


def test_an_unknown_family_is_named_with_its_likely_fix():
    with pytest.raises(InputError, match=r"'posterize'.*Did you mean 'posterise'"):
        Restyled(PICTURES, ["noise", "posterize", "oil"], seed=0)


def test_every_picture_needs_a_family():
    with pytest.raises(ValueError, match="2 families were given for 3"):
        Restyled(PICTURES, STYLES[:2], seed=0)
