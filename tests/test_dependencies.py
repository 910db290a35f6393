"""pyproject.toml promises only what is tested, which constraints.txt pins."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.tracking.model_package import _MODEL_NEEDS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES = ("widin", "orchestrator", "search_spaces")


def specifiers(lines):
    return {
        canonicalize_name(one.name): {part.operator: Version(part.version) for part in one.specifier}
        for one in map(Requirement, lines)
    }


BOUNDS = specifiers([*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["onnx"]])
PINS = specifiers(re.findall(r"^\w.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE))


def names_used(source):
    """The dotted names that a file imports, or reaches from an `import x`."""
    nodes = list(ast.walk(ast.parse(source)))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    yield from modules
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            name = ast.unparse(node)
            if name.partition(".")[0] in modules:
                yield name


@cache
def libraries_used():
    """For each module that we take from a library: its distributions, and whether we use a private name."""
    distributions = metadata.packages_distributions()
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    names = {name for file in files for name in names_used(file.read_text())}
    private = {name.partition(".")[0] for name in names if re.search(r"\._(?!_)", name)}
    modules = {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, *PACKAGES}
    return {
        module: (set(map(canonicalize_name, distributions[module])), module in private) for module in modules
    }


def test_each_lower_bound_is_the_pinned_version():
    assert {name: bounds[">="] for name, bounds in BOUNDS.items()} == {
        name: PINS[name]["=="] for name in BOUNDS
    }


def test_each_development_tool_is_pinned():
    assert specifiers(PROJECT["optional-dependencies"]["dev"]).keys() - {"widin-orch"} <= PINS.keys()


def test_each_imported_library_is_a_dependency():
    assert [module for module, (names, _) in libraries_used().items() if not names & BOUNDS.keys()] == []


def test_a_library_whose_private_parts_we_use_is_held_to_its_minor_version():
    found = {
        name for names, private in libraries_used().values() if private for name in names & BOUNDS.keys()
    }
    assert "ray" in found
    for name in {*found, "mlflow"}:  # MLflow's are environment variables.
        pin = PINS[name]["=="]
        assert BOUNDS[name].get("<") == Version(f"{pin.major}.{pin.minor + 1}"), name


def test_a_packaged_model_requires_every_library_that_predicting_can_import():
    graph = grimp.build_graph("widin", include_external_packages=True, cache_dir=None)
    reached = set()
    for module in ("widin.model.classifier", "widin.model.requests"):
        reached |= {name.partition(".")[0] for name in graph.find_upstream_modules(module)}
    needs = set(map(canonicalize_name, _MODEL_NEEDS))
    libraries = reached & libraries_used().keys()
    assert "torch" in libraries
    assert [module for module in libraries if not libraries_used()[module][0] & needs] == []
