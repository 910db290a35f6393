"""The reference pages against the schema."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from orchestrator.spec.reading import read_spec
from orchestrator.spec.schema import Spec
from widin.core.settings import parts_of
from widin.recipe.methods import METHODS

DOCS = Path(__file__).parents[3] / "docs"
OWN_PAGES = {name: name for name in ("data", "encoders", "cropping", "search")} | {"resources": "cluster"}
SECTIONS = {
    name: part
    for name, field in Spec.model_fields.items()
    for part in parts_of(field.annotation)
    if isinstance(part, type) and issubclass(part, BaseModel)
}


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def table_under(heading):
    """Key -> default, from the tables between a heading and the next."""
    (text,) = re.findall(
        rf"^#+ {heading}\n(.*?)^#", f"{page('spec')}{page('methods')}", re.MULTILINE | re.DOTALL
    )
    defaults = {}
    for keys, values in re.findall(r"^\| (`.*?`) \|(.*?)\|", text, re.MULTILINE):
        names = re.findall(r"`(\w+)`", keys)
        defaults |= zip(names, values.split(",") if len(names) > 1 else [values], strict=True)
    return {key: value.strip(" †`") for key, value in defaults.items()}


def test_every_top_level_key_is_documented():
    assert set(table_under("Specs")) == {"extends", *OWN_PAGES, *Spec.model_fields.keys() - SECTIONS.keys()}


@pytest.mark.parametrize("section", [name for name in SECTIONS if name not in OWN_PAGES])
def test_a_sections_table_has_its_keys_and_their_defaults(section):
    documented, fields = table_under(f"`{section}`"), SECTIONS[section].model_fields
    assert set(documented) == set(fields)
    for key, field in fields.items():
        if isinstance(field.default, bool | str) and (section, key) != ("prompts", "use"):
            assert documented[key] == str(field.default).lower(), key
        elif isinstance(field.default, int | float):
            assert float(documented[key]) == field.default, key


@pytest.mark.parametrize("section", OWN_PAGES)
def test_a_section_with_its_own_page_has_every_key_there(section):
    named = set(re.findall(rf"`(?:{section}\.)?(\w+)[`:]", page(OWN_PAGES[section])))
    assert set(SECTIONS[section].model_fields) - named == set()


def test_every_method_is_documented():
    assert {"widin", *re.findall(r"^\| `(\w+)`", page("methods"), re.MULTILINE)} >= set(METHODS)


@pytest.mark.parametrize("name", ["spec", "methods"])
def test_the_yaml_examples_are_valid(name, tmp_path):
    (tmp_path / "base.yaml").write_text("data: {root: images}\nencoders: {image: 'hf:org/model'}")
    examples = re.findall(r"```yaml\n(.*?)```", page(name), re.DOTALL)
    assert examples
    for example in examples:
        (file := tmp_path / "example.yaml").write_text(
            example if "extends" in example else f"extends: base.yaml\n{example}"
        )
        spec, _ = read_spec(str(file))
        for row in spec.compare.rows.values():
            spec.ensemble.with_values(row)
