"""What a result was found on, so that whoever repeats it learns what differs."""

import subprocess
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import widin
from orchestrator.spec.plan import Plan
from orchestrator.spec.schema import Origin
from widin.core.hashing import digest_of, file_digest
from widin.recipe.encoders import NativePrecision

ROOT = Path(__file__).parents[2]


@cache
def code_versions() -> dict[str, str]:
    """A digest of the program's source and, in a clone, its commit."""
    packages = Path(widin.__file__).parent, Path(__file__).parents[1]
    files = sorted(file for package in packages for file in package.rglob("*.py"))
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


def origin_of(plan: Plan, precision: NativePrecision, int8: Collection[str] = ()) -> Origin:
    automatic = any(
        {"auto", "fast"} & {recipe.encoders.precision, recipe.align.precision} for recipe in plan.recipes
    )
    data = {domain: digest[:16] for domain, digest in plan.index.fingerprints().items()}
    towers = (towers.image for towers in plan.task.towers.values())
    rounded = sorted({ref.name for ref in towers if ref.fingerprint in int8})
    return Origin(
        data=data, revisions=plan.revisions, precision=precision if automatic else None, int8=rounded
    )


def origin_warnings(plan: Plan, precision: NativePrecision, int8: Collection[str] = ()) -> list[str]:
    if (was := plan.spec.origin) is None:
        return []
    now = origin_of(plan, precision, int8)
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
    used = {towers.image.name for towers in plan.task.towers.values()}
    differences += [f"whether {name} embeds in int8" for name in sorted(used & ({*was.int8} ^ {*now.int8}))]
    return [f"This run differs from the one that wrote its spec, in {'; '.join(differences)}."] * bool(
        differences
    )
