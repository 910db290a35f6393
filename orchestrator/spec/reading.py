"""From a file and its overrides to a valid spec. It needs no torch, unless the spec has plug-ins."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.spec.bundled import locate
from orchestrator.spec.candidates import settle
from orchestrator.spec.document import Document
from orchestrator.spec.messages import located
from orchestrator.spec.plugins import load_plugins
from orchestrator.spec.schema import Spec
from widin.core.settings import validated
from widin.recipe.encoders import EncodersConfig

GivenSpec = str | os.PathLike[str] | Mapping[str, Any]
"""A file, the name of a bundled spec, or the keys themselves."""
APPLY_WITHOUT_SEARCH = {"select", "balance"}
"""The keys of `search` that hold for a single run too."""


def read_spec(
    given: GivenSpec, assignments: Sequence[str] = (), *, search: bool = True
) -> tuple[Spec, Document]:
    """Without `search`, the spec's own values alone, under the name `<name>-run`."""
    document = Document()
    if isinstance(given, Mapping):
        document.include_values(given)
    else:
        document.include(locate(os.fspath(given), Path.cwd()))
    for assignment in assignments:
        document.set(assignment)
    with located(document):
        settle(document.tree, document.candidates, document.named, partial(_has_text, document))
        spec = Spec.model_validate(document.tree, context=load_plugins(document))
        if not search:
            own_values = spec.search.model_dump(include=APPLY_WITHOUT_SEARCH, exclude_defaults=True)
            spec = spec.rebuilt(document.tree | {"name": f"{spec.name}-run", "search": own_values})
    return spec, document


def _has_text(document: Document, encoders: Mapping[str, Any]) -> bool:
    from widin.encoders import resolve  # It imports torch.

    config = validated("encoders", EncodersConfig, {**encoders, "text": None})
    with document.downloading():
        return resolve(config).image.has_text
