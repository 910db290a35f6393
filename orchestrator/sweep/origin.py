"""What a result was found on, so that whoever repeats it learns what differs."""

import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Origin
from widin.core.hashing import digest_of, file_digest
from widin.model.towers import Precision

ROOT = Path(__file__).parents[2]


@cache
def code_versions() -> dict[str, str]:
    """A digest of the program's source and, in a clone, its commit."""
    files = sorted(file for package in ("widin", "orchestrator") for file in (ROOT / package).rglob("*.py"))
    versions = {
        "source": digest_of({file.relative_to(ROOT).as_posix(): file_digest(file) for file in files})[:16]
    }
    if (ROOT / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            versions["commit"] = subprocess.check_output(
                command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL, timeout=10
            ).strip()
    return versions


def origin_of(plan: Plan, precision: Precision) -> Origin:
    automatic = any("auto" in (recipe.encoders.precision, recipe.align.precision) for recipe in plan.recipes)
    data = {domain: digest[:16] for domain, digest in plan.index.fingerprints().items()}
    return Origin(data=data, revisions=plan.revisions, precision=precision if automatic else None)


def origin_warnings(plan: Plan, precision: Precision) -> list[str]:
    if (was := plan.spec.origin) is None:
        return []
    now = origin_of(plan, precision)
    differences = [
        f"the images, labels or splits of {domain}"
        for domain in {**was.data, **now.data}
        if was.data and was.data.get(domain) != now.data.get(domain)
    ] + [
        f"the revision of {model} ({revision[:8]} then, {now.revisions[model][:8]} now)"
        for model, revision in was.revisions.items()
        if now.revisions.get(model, revision) != revision
    ]
    if was.precision and now.precision and was.precision != now.precision:
        differences.append(f"what `precision: auto` means ({was.precision} then, {now.precision} now)")
    return [f"This run differs from the one that wrote its spec, in {'; '.join(differences)}."] * bool(
        differences
    )
