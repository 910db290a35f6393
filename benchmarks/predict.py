"""A model with `auto`'s towers, loaded, served or exported, against a careful script.

The script decodes an image once, a large JPEG at a reduced size, and has its weights in bf16 where the hardware has it.
"""

import copy
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import torch

import widin
from benchmarks.support.careful_commands import opened
from benchmarks.support.races import in_turns, inputs_of
from benchmarks.support.s3_server import free_ports
from orchestrator.spec.reading import read_spec
from orchestrator.tracking.model_package import package_model
from widin.core.devices import int8_is_fastest, native_bf16, pick_device
from widin.core.errors import InputError, suggest
from widin.encoders import EncodersConfig, resolve
from widin.model.folder import save
from widin.model.head import Head
from widin.model.layers import UNIT, Layer
from widin.model.scoring import Member, Model
from widin.model.towers import Tower
from widin.recipe.encoders import Precision

CLASSES = list("abcdefg")
FORMS = "served", "onnx", "onnx_int8"
BATCH, IMAGES_A_REQUEST = 4, 12
Way = Callable[[list[Path]], Any]


def run(sample: int | None = None, only: Sequence[str] = ()) -> dict[str, Any]:
    """`only` adds MLflow's server, as `served`, or the exports `onnx` and `onnx_int8`."""
    if unknown := sorted(set(only) - set(FORMS)):
        raise InputError(f"There is no part '{unknown[0]}'. {suggest(unknown[0], FORMS)}")
    device = pick_device()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        inputs = inputs_of(sample, folder)
        save(_untrained_model(device), CLASSES, folder / "model", {})
        classifier = widin.load(folder / "model")
        ways: dict[str, Way] = {
            "ours": classifier.predict,
            "careful": _careful_script(classifier.opened.model, device),
        }
        for name in only:
            ways[name] = stack.enter_context(_served(folder)) if name == "served" else _exported(folder, name)
        figures = {name: _race(ways, paths) for name, paths in inputs.items()}
    return {
        "ratio": min(race["ratio"] for race in figures.values()),
        **figures,
        "threads": torch.get_num_threads(),
    }


def _race(ways: dict[str, Way], paths: list[Path]) -> dict[str, Any]:
    _, seconds, cpu_seconds = in_turns(ways, paths)
    return {
        "ratio": seconds["careful"] / seconds["ours"],
        "cpu_ratio": cpu_seconds["careful"] / cpu_seconds["ours"],
        "ms_an_image": {way: 1000 * taken / len(paths) for way, taken in seconds.items()},
    }


def _untrained_model(device: torch.device) -> Model:
    precision: Precision = "int8" if int8_is_fastest(device) else "bf16" if native_bf16(device) else "fp32"
    auto, _ = read_spec("auto", ["data.root=."])
    members, generator = [], torch.Generator().manual_seed(0)
    for candidate in auto.candidates.values():
        tower = Tower(resolve(EncodersConfig(image=candidate.image)).image, precision)
        weight = torch.randn(len(CLASSES), tower.load().dim, generator=generator)
        members.append(Member(tower, Head.of(UNIT, Layer("linear", {"weight": weight}))))
    return Model(members, CLASSES)


def _exported(folder: Path, name: str) -> Way:
    from widin.model.export import classify
    from widin.model.export.graph import export_onnx

    export_onnx(
        widin.load(folder / "model", "cpu", precision="fp32"), folder / name, int8=name == "onnx_int8"
    )
    return classify.Classifier(folder / name).predict


@contextmanager
def _served(folder: Path) -> Iterator[Way]:
    package_model(folder / "model", folder / "served", run_id="0")
    (port,), programs = free_ports(1), Path(sys.executable).parent
    command = [
        f"{programs}/mlflow",
        "models",
        "serve",
        "-m",
        str(folder / "served"),
        "--env-manager",
        "local",
    ]
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "MLFLOW_MODEL_CATALOG_URI": ""}

    def ask(paths: list[Path]) -> None:
        for start in range(0, len(paths), IMAGES_A_REQUEST):
            images = [b64encode(path.read_bytes()).decode() for path in paths[start:][:IMAGES_A_REQUEST]]
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                body, kind = json.dumps({"inputs": images}), {"Content-Type": "application/json"}
                connection.request("POST", "/invocations", body, kind)
                assert len(json.load(connection.getresponse())["predictions"]) == len(images)

    with subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        env=environment,
        stdout=sys.stderr,
        start_new_session=True,
    ) as server:
        try:
            while server.poll() is None and not _listens(port):
                time.sleep(0.2)
            yield ask
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _careful_script(model: Model, device: torch.device) -> Way:
    dtype = torch.bfloat16 if native_bf16(device) else torch.float32
    towers = [copy.deepcopy(member.tower.load()).to(device, dtype) for member in model.members]
    return partial(_classify, towers, [member.head.to(device) for member in model.members])


@torch.inference_mode()
def _classify(towers: Sequence[Any], heads: Sequence[Head], paths: list[Path]) -> list[int]:
    labels: list[int] = []
    for start in range(0, len(paths), BATCH):
        pictures, logits = [*map(opened, paths[start : start + BATCH])], []
        for tower, head in zip(towers, heads, strict=True):
            pixels = torch.stack([*map(tower.preprocess, pictures)]).to(next(tower.parameters()))
            logits.append(head(tower(pixels).float()))
        labels += torch.stack(logits).sum(0).argmax(1).tolist()
    return labels
