"""Each command's arguments and help. The work is in the files beside this one. Click drops `_command` from a name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]
FILE = click.Path(dir_okay=False, path_type=Path)

storage_option = click.option(
    "--storage",
    default="runs",
    show_default=True,
    metavar="PATH|URI",
    help="Where sweeps and stages are kept.",
)
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a key of the spec. Repeatable."
)
trials_option = click.option(
    "--trials", type=click.IntRange(min=1), help="The total, earlier trials included."
)
data_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="data.KEY=VALUE",
    help="Say how to read the data. Repeatable.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and all else to standard error."
)
images_argument = click.argument(
    "images", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
address_option = click.option(
    "--address", metavar="RAY", help="A Ray cluster to join. By default Ray is embedded."
)
tracking_option = click.option(
    "--tracking-uri",
    envvar="MLFLOW_TRACKING_URI",
    metavar="URI",
    help="An MLflow server, or none. By default MLFLOW_TRACKING_URI, or else SQLite in the storage.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["fp32", "bf16"]),
    help="By default, the one that the model was scored in. bf16 is faster, and needs hardware that has it.",
)


def sweep_options(command: Command) -> Command:
    options = (
        click.argument("spec"),
        set_option,
        trials_option,
        storage_option,
        address_option,
        tracking_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="widin-orch")
def cli() -> None:
    """Search for the image classifier that holds up on domains it has never seen.

    Start with: widin-orch sweep quickstart
    """


@cli.command()
@sweep_options
def sweep_command(**options: Any) -> None:
    """Search, then compare the winner with its baselines.

    SPEC is a YAML file or the name of a bundled spec. The same command resumes a sweep, and a higher --trials
    extends it.
    """
    from orchestrator.cli.sweep import sweep

    sweep(search=True, **options)


@cli.command()
@sweep_options
def run_command(**options: Any) -> None:
    """Train the spec's own values, with no search.

    It is stored as <name>-run.
    """
    from orchestrator.cli.sweep import sweep

    sweep(search=False, **options)


@cli.command()
@sweep_options
@click.option(
    "--protocol",
    type=click.Choice(["leave-one-out", "each-source"]),
    help="Test on each domain after training on the others, or train on each and test on the others.",
)
@json_option
def study_command(**options: Any) -> None:
    """Run a sweep for each domain, and give one table.

    The same command resumes a study, and a higher --trials extends it.
    """
    from orchestrator.cli.sweep import study

    study(**options)


@cli.command()
@click.argument("spec")
@set_option
@trials_option
@click.option(
    "--estimate", is_flag=True, help="Time a few steps of each stage, and say what the sweep will take."
)
@storage_option
@address_option
@json_option
def check_command(**options: Any) -> None:
    """Validate a spec, and show its data, its plan and its cost."""
    from orchestrator.cli.check import check

    check(**options)


@cli.command()
@click.argument("sweep")
def status_command(sweep: str) -> None:
    """Show a sweep's trials and results.

    SWEEP is <storage>/sweeps/<name>, or a study's folder.
    """
    from orchestrator.cli.status import status

    status(sweep)


@cli.command()
@click.argument("sweeps", metavar="SWEEP...", nargs=-1, required=True)
@click.option("--output", type=FILE, help="Where the HTML file goes.")
def report_command(sweeps: tuple[str, ...], output: Path | None) -> None:
    """Write a sweep's report and tables, or compare several."""
    from orchestrator.cli.status import report

    report(sweeps, output)


@cli.command()
@click.argument("sweep")
@address_option
def audit_command(sweep: str, address: str | None) -> None:
    """Score every complete trial on the targets.

    It shows how well the selection rule chose, and never changes the choice.
    """
    from orchestrator.cli.sweep import audit

    audit(sweep, address)


@cli.command()
@click.argument("sweep")
@click.argument("images", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True)
@click.option("--output", required=True, metavar="FOLDER", help="Where the new model and its report go.")
@click.option(
    "--labels", multiple=True, metavar="FILE", help="A table of labels for some images. Repeatable."
)
@click.option("--ask", type=int, metavar="N", help="Write the N images whose labels would help most.")
@click.option("--accuracy", type=float, metavar="PERCENT", help="How often a sure answer must be right.")
@click.option(
    "--shares",
    type=click.Choice(["training"]),
    help="The images have about the training images' class shares.",
)
@data_option
@json_option
@precision_option
@click.option("--address", metavar="RAY", help="A Ray cluster to embed on. By default this process does it.")
@tracking_option
def adapt_command(**options: Any) -> None:
    """Fit a sweep's model to the images of a new domain.

    It needs no labels, and gets better with a few. The sweep is left unchanged.
    """
    from orchestrator.cli.adapt import adapt

    adapt(**options)


@cli.command()
@click.argument("model")
@images_argument
@click.option("--output", type=FILE, metavar="FILE", help="Write to a .csv, .jsonl or .parquet file.")
@click.option("--top", default=1, type=click.IntRange(min=1), metavar="K", help="Give the K best labels.")
@click.option("--sure", is_flag=True, help="Add a column that is false for doubtful and unfamiliar images.")
@click.option("--min-score", type=click.FloatRange(0, 1), help="The lowest score that is sure.")
@click.option("--max-distance", type=float, help="How unlike the training images a sure image may be.")
@click.option("--skip-unreadable", is_flag=True, help="Name the files that cannot be read, and go on.")
@precision_option
def predict_command(**options: Any) -> None:
    """Classify images with a saved model.

    MODEL is <storage>/sweeps/<name>/model. The output is CSV: path, label, score.
    """
    from orchestrator.cli.predict import predict

    predict(**options)


@cli.command()
@click.argument("model")
@images_argument
@click.option(
    "--kind", type=click.Choice(["image", "worded", "invariant"]), default="image", show_default=True
)
@click.option("--output", required=True, type=FILE, metavar="FILE", help="A .parquet file.")
@precision_option
def embed_command(**options: Any) -> None:
    """Write each image's vector, with the columns path and embedding.

    A WIDIn model also has worded vectors, and invariant ones, from which it has removed the domain.
    """
    from orchestrator.cli.embed import embed

    embed(**options)


@cli.command()
@click.argument("model")
@click.argument("data")
@data_option
@click.option("--against", metavar="OTHER_MODEL", help="Compare with another model, image by image.")
@json_option
@precision_option
def evaluate_command(**options: Any) -> None:
    """Score a saved model on labelled images.

    DATA is a folder, a table or an archive, in any layout that a sweep reads.
    """
    from orchestrator.cli.evaluate import evaluate

    evaluate(**options)


@cli.command()
@click.argument("model")
@click.option(
    "--onnx",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Where the ONNX model, its preprocessing and an example go.",
)
@click.option(
    "--int8", is_flag=True, help="Store the image towers in eight bits, at about a quarter of the size."
)
def export_command(model: str, folder: Path, int8: bool) -> None:
    """Export a saved model, to run without PyTorch."""
    from orchestrator.cli.export import export

    export(model, folder, int8)


@cli.command()
@storage_option
@click.option("--port", default=5000, show_default=True, type=click.IntRange(1, 65535))
def ui_command(storage: str, port: int) -> None:
    """Serve the MLflow UI on this machine."""
    from orchestrator.storage.place import Place
    from orchestrator.tracking.ui import serve

    serve(Place.parse(storage), port, lambda url: click.echo(f"MLflow is at {url}\nPress Ctrl-C to stop."))


@cli.command()
@click.argument("name")
def init_command(name: str) -> None:
    """Copy a bundled spec here, to edit."""
    from orchestrator.cli.init import init

    init(name)


@cli.command()
@click.argument("dataset")
def download_command(dataset: str) -> None:
    """Fetch a public data set into $WIDIN_DATA."""
    from orchestrator.cli.download import download_set

    download_set(dataset)


@cli.command()
@storage_option
@click.option("--delete", is_flag=True, help="Remove the stages that no sweep in the storage needs.")
def clean_command(storage: str, delete: bool) -> None:
    """Show the space that stages take, and free it."""
    from orchestrator.cli.clean import clean

    clean(storage, delete)
