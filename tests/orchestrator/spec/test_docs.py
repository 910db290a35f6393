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


def keys_in(text):
    """Name -> the default in brackets after it, for each name in backticks."""
    found = re.findall(r"`(\w+)`(?:\s+\(([^)]*)\))?", text)
    return dict(found) | {key: default.strip("†`") for key, default in found if default}


def list_under(heading):
    (text,) = re.findall(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", page("spec"), re.MULTILINE | re.DOTALL)
    return "\n".join(
        re.findall(r"^(?:- |  \S).*", re.sub(r"```.*?```", "", text, flags=re.DOTALL), re.MULTILINE)
    )


def baselines_keys(method):
    """From its item in the list of settings, and its row in the table of those that train."""
    (item,) = re.findall(rf"^- \*\*`{method}`\*\*(.*(?:\n  .*)*)", page("methods"), re.MULTILINE)
    (table,) = re.findall(r"^\| Sections .*?\n\n", page("methods"), re.MULTILINE | re.DOTALL)
    header, _, *rows = ([cell.strip() for cell in row.split("|")[1:-1]] for row in table.strip().splitlines())
    keys = keys_in(item)
    for sections, *defaults in rows:
        if f"`{method}`" in sections:
            keys |= zip([key.strip("`") for key in header[1:]], defaults, strict=True)
    return keys


def assert_documented(documented, leading, fields):
    """A name in backticks may be a value, but one that leads an item or has a default must be a key."""
    assert set(fields) - set(documented) <= ({"epochs"} if "steps" in documented else set())
    assert {*leading, *(key for key, default in documented.items() if default)} <= set(fields)


def leading_keys(text):
    return re.findall(r"^- `(\w+)`", text, re.MULTILINE)


def test_every_top_level_key_is_documented():
    text = list_under("Specs")
    assert_documented(
        keys_in(text), leading_keys(text), {"extends", *Spec.model_fields.keys() - SECTIONS.keys()}
    )
    assert all(f"[`{section}`]({name}.md" in page("spec") for section, name in OWN_PAGES.items())


@pytest.mark.parametrize("section", [name for name in SECTIONS if name not in OWN_PAGES])
def test_a_section_has_its_keys_and_their_defaults(section):
    fields, text = SECTIONS[section].model_fields, ""
    if f"## `{section}`" in page("spec"):
        documented = keys_in(text := list_under(f"`{section}`"))
    else:
        documented = baselines_keys(section)
    assert_documented(documented, leading_keys(text), fields)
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
