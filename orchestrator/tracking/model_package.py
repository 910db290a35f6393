"""Wraps a saved classifier as an MLflow model."""

import base64
import io
import json
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import save_model
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array
from PIL import Image

import widin
from widin.model.description import DESCRIPTION

_MODEL_NEEDS = (
    "filelock",
    "huggingface-hub",
    "imagecodecs",
    "mlflow",
    "numpy",
    "open_clip_torch",
    "pillow",
    "pillow-heif",
    "platformdirs",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scipy",
    "sentencepiece",
    "threadpoolctl",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)

# No schema describes "text, bytes, pictures or arrays, in any column", so the model checks its input itself.
_SIGNATURE = ModelSignature(
    outputs=Schema([ColSpec(DataType.string, "label"), ColSpec(DataType.double, "score")]),
    params=ParamSchema([ParamSpec("top", DataType.long, 1), ParamSpec("sure", DataType.boolean, False)]),
)
_MULTI_LABEL_SIGNATURE = ModelSignature(
    params=_SIGNATURE.params,
    outputs=Schema([ColSpec(Array(DataType.string), "label"), ColSpec(Array(DataType.double), "score")]),
)


def package_model(classifier: Path, destination: Path, run_id: str) -> None:
    """It carries `widin` itself, so that it loads wherever its requirements can be installed."""
    save_model(
        str(destination),
        python_model=str(Path(__file__).with_name("widin_model.py")),
        artifacts={"classifier": str(classifier)},
        code_paths=[str(Path(widin.__file__).parent)],
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _MODEL_NEEDS],
        mlflow_model=Model(run_id=run_id, artifact_path="model"),
        signature=_MULTI_LABEL_SIGNATURE
        if json.loads((classifier / DESCRIPTION).read_bytes()).get("presence")
        else _SIGNATURE,
        input_example=pd.DataFrame({"image": [_example()]}),
    )


def _example() -> str:
    """A drawn picture, since whoever gets the model may have no right to the training images."""
    file = io.BytesIO()
    Image.radial_gradient("L").resize((16, 16)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
