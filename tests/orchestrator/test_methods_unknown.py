import ast
from pathlib import Path

import orchestrator
from widin.methods import built_in
from widin.recipe.methods import METHODS


def test_the_orchestrator_names_no_method():
    names = set(METHODS) | {built_in(name).label for name in METHODS}
    for file in Path(orchestrator.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, file
