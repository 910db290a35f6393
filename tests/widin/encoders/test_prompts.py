import json

import pytest
from pydantic import ValidationError

from widin.core.errors import InputError
from widin.recipe.prompts import PromptSettings, domain_templates, fill, read_descriptions, slot


@pytest.mark.parametrize(
    ("template", "name", "prompt"),
    [
        ("the image of {a} {class}", "dog", "the image of a dog"),
        ("the image of {a} {class}", "elephant", "the image of an elephant"),
        ("the image of {a} {class}", "Indigo Bunting", "the image of an Indigo Bunting"),
        ("{a} old photo of {a} {class}", "dog", "an old photo of a dog"),
        ("{a} small {class}", "owl", "a small owl"),
        ("{a} {class}", "{a} {class} {0} {", "a {a} {class} {0} {"),
        ("{class} in the scene", r"\1 %s", r"\1 %s in the scene"),
    ],
)
def test_fill(template, name, prompt):
    assert fill(template, name) == prompt


def test_a_phrase_stays_text_too():
    assert fill("{class} with {a} {phrase}", "owl", phrase="eye {class}") == "owl with an eye {class}"


@pytest.mark.parametrize(
    ("template", "sides"),
    [
        ("the image of {a} {class}", ("the image of an", "")),
        ("{class} in the scene", ("", "in the scene")),
        ("{a} small {class}, {a} type of bird", ("a small", ", a type of bird")),
    ],
)
def test_the_slot_splits_a_template_at_the_pseudo_word(template, sides):
    assert slot(template) == sides


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"sets": {"one": ["a photo"]}}, "exactly one {class}"),
        ({"sets": {"one": ["a photo of {}"]}}, "exactly one {class}"),
        ({"sets": {"one": ["{class} and {class}"]}}, "exactly one {class}"),
        ({"sets": {"one": ["{an} {class}"]}}, "unknown slot {an}"),
        ({"sets": {"one": ["{{class}}"]}}, "brace"),
        ({"sets": {"one": ["{a {class}"]}}, "brace"),
        ({"sets": {"one": []}}, "at least 1"),
        ({"use": "singel"}, "Did you mean 'single'"),
        ({"combine": "misaligned"}, "two or more"),
        ({"description": "{class}, a bird"}, "{phrase}"),
    ],
)
def test_unusable_prompts_are_refused(settings, complaint):
    with pytest.raises(ValidationError) as caught:
        PromptSettings(**settings)
    assert complaint in caught.value.errors()[0]["msg"]


def test_the_first_set_is_the_default():
    assert PromptSettings(sets={"z": ["{class}"], "a": ["the {class}"]}).templates == ["{class}"]


def test_a_domain_is_spoken_unless_it_has_prompts_of_its_own():
    settings = PromptSettings(domains={"sketch": ["{class} in pencil"]})
    assert domain_templates(settings, "sketch") == ["{class} in pencil"]
    assert fill(domain_templates(settings, "Art_{Painting}")[0], "owl") == "the art painting of an owl"


def test_descriptions_are_found_by_label_or_by_name(tmp_path):
    file = tmp_path / "phrases.json"
    file.write_text(json.dumps({"Great-White Shark": ["fins", "teeth"], "n01": ["scales"]}), "utf-8-sig")
    found = read_descriptions(file, ["n01", "n02"], ["tench", "great white shark"])
    assert found == [["scales"], ["fins", "teeth"]]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"cat": ["fur"]}', "no phrases for: dog"),
        ('{"cat": ["fur"], "dog": []}', "no phrases for: dog"),
        ('{"cat": "fur"}', "must hold"),
        ("{", "Cannot read"),
    ],
)
def test_bad_descriptions_are_refused(tmp_path, content, complaint):
    (tmp_path / "phrases.json").write_text(content)
    with pytest.raises(InputError, match=complaint) as caught:
        read_descriptions(tmp_path / "phrases.json", ["cat", "dog"], ["cat", "dog"])
    assert caught.value.key == "prompts.descriptions"
