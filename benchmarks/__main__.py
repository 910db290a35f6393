"""python -m benchmarks NAME [--json]"""

import importlib
import inspect
import json
import pkgutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from widin.core.errors import InputError


def _names() -> list[str]:
    """The modules that define `run`, found without paying for their imports."""
    folder = Path(__file__).parent
    modules = [module.name for module in pkgutil.iter_modules([str(folder)]) if not module.ispkg]
    return [name for name in modules if "\ndef run(" in (folder / f"{name}.py").read_text(encoding="utf-8")]


@click.command()
@click.argument("name", type=click.Choice(_names()))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--sample", type=click.IntRange(min=1), help="Use only this many images (commands, embed, predict)."
)
@click.option(
    "--only",
    multiple=True,
    help="Run only this part, which can be repeated (commands, embed, gpu, papers, predict, shifts).",
)
@click.option("--small", is_flag=True, help="Use tiny towers (gpu).")
def main(name: str, as_json: bool, **options: Any) -> None:
    """Measure ours and a baseline in the same run."""
    run = importlib.import_module(f"benchmarks.{name}").run
    given = {option: value for option, value in options.items() if value}
    if unknown := given.keys() - inspect.signature(run).parameters.keys():
        raise click.UsageError(f"The {name} benchmark takes no --{min(unknown)}.")
    try:
        with redirect_stdout(sys.stderr):
            figures = run(**given)
    except InputError as error:
        raise click.UsageError(str(error)) from error
    if as_json:
        click.echo(json.dumps(figures))
        return
    for key, value in figures.items():
        click.echo(f"{key}: {value:.4g}" if isinstance(value, float) else f"{key}: {value}")


if __name__ == "__main__":
    main()
