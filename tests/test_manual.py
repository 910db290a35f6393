"""The manual's pages against the program that they describe."""

import ast
import re
from functools import cache
from pathlib import Path

import click
import pytest

from orchestrator.cli.commands import cli

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def without_examples(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def options_of(command):
    return {name for one in command.params if isinstance(one, click.Option) for name in one.opts}


@cache
def texts_in_the_source():
    files = [file for package in ("widin", "orchestrator") for file in (ROOT / package).rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
    return "\n".join(
        node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is str
    )


COMMANDS = dict(re.findall(r"^## `(\w+)`\n(.*?)(?=^## )", page("commands"), re.MULTILINE | re.DOTALL))


def test_the_reference_has_each_command_with_its_options_and_no_others():
    assert {name: set(re.findall(r"`(--[\w-]+)", text)) for name, text in COMMANDS.items()} == {
        name: options_of(command) for name, command in cli.commands.items()
    }


def test_each_commands_section_begins_with_an_example_of_it():
    for name, text in COMMANDS.items():
        assert re.match(rf"\n```sh\n.*widin-orch {name}\b", text), name


def test_the_reference_has_each_of_our_environment_variables():
    used = set(re.findall(r"WIDIN_[A-Z_]+", texts_in_the_source()))
    assert used == set(re.findall(r"^\| `(WIDIN_[A-Z_]+)`", page("commands"), re.MULTILINE))


def test_every_path_in_the_architecture_exists():
    paths = re.findall(
        r"\b(?:widin|orchestrator|tests|search_spaces|cluster|benchmarks)/[\w/.]*\b", page("architecture")
    )
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_architecture_names_every_package():
    packages = [file.parent.relative_to(ROOT) for file in ROOT.glob("[ow]*/*/__init__.py")]
    assert packages
    assert [package for package in packages if f"{package}/`" not in page("architecture")] == []


def test_the_messages_in_troubleshooting_are_the_programs():
    """A row that begins with a message in backticks writes `...` for the parts that vary."""
    messages = re.findall(r"^\| `([^`]*)` \|", page("troubleshooting"), re.MULTILINE)
    assert len(messages) > 20
    parts = [part.strip() for message in messages for part in message.split("...")]
    assert [part for part in parts if part not in texts_in_the_source()] == []


@pytest.mark.parametrize(
    "file",
    [ROOT / "README.md", *sorted(DOCS.glob("*.md"))],
    ids=lambda file: file.name,
)
def test_links_lead_to_a_page_and_a_heading(file):
    links = re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_examples(file.read_text(encoding="utf-8"))
    )
    for name, anchor in links:
        target = file.parent / (name or file.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", without_examples(target.read_text(encoding="utf-8")), re.MULTILINE
            )
            assert anchor in {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}, name
