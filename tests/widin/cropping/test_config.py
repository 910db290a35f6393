import subprocess
import sys

import pytest
from pydantic import ValidationError

from widin.cropping import CroppingConfig


def test_cropping_is_off_until_a_guide_or_an_augmentation_is_named():
    assert not CroppingConfig().active
    assert CroppingConfig(augment="random").active
    assert CroppingConfig(guide="center").active
    assert CroppingConfig(guide="detector", detector="hf:some/model", top_k=5, margin=0.2).active


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"margin": 20}, "less than or equal to 1"),
        ({"top_k": 0}, "greater than or equal to 1"),
        ({"random_side": [1, 0.9]}, "smaller number first"),
        ({"random_side": [0, 1]}, "greater than 0"),
        ({"query": "a photo of a {}"}, "needs exactly one {class}"),
        ({"query": "{an} {class}"}, "unknown slot {an}"),
        ({"augment": "multi_margin"}, "add 'guide: detector'"),
    ],
)
def test_bad_values_are_explained(values, message):
    with pytest.raises(ValidationError, match=message):
        CroppingConfig(**values)


def test_a_query_is_filled_as_a_prompt_is_and_class_names_stay_text():
    assert CroppingConfig(query="{a} {class}").queries(["owl", "{0} \\1"]) == ["an owl", "a {0} \\1"]


@pytest.mark.slow
def test_importing_the_package_does_not_import_transformers():
    code = "import sys, widin.cropping; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
