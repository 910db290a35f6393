"""`download`."""

from rich.progress import DownloadColumn, Progress, TaskID

from orchestrator.console.terminal import new_console
from widin.data.download import download, without_checksum


def download_set(name: str) -> None:
    console = new_console()
    tasks: dict[str, TaskID] = {}
    with Progress(*Progress.get_default_columns(), DownloadColumn(), console=console) as bars:

        def advance(file: str, done: int, total: int) -> None:
            if file not in tasks:
                tasks[file] = bars.add_task(file)
            bars.update(tasks[file], completed=done, total=total or None)

        folder = download(name, progress=advance)
    for address in without_checksum(name):
        console.print(f"No checksum is known for {address}, so it was not verified.", soft_wrap=True)
    console.print(f"{name} is in {folder}", soft_wrap=True)
