import pytest

from widin.core.errors import suggest


@pytest.mark.parametrize("given", ["MELL", "mel", "Mell"])
def test_a_name_in_capitals_is_suggested_as_it_is_spelled(given):
    assert suggest(given, ["BCC", "MEL", "NV"]) == "Did you mean 'MEL'?"
