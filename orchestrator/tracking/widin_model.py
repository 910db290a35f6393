"""The saved classifier as an MLflow model. MLflow stores this file and runs it, in place of a pickle."""

import os

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from PIL.Image import Image

import widin


class WidinModel(PythonModel):
    # No MLflow schema describes "a path, bytes or an image", and it warns of a model that has none.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        self._classifier = widin.load(context.artifacts["classifier"])

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Paths, bytes or PIL images, alone, in a list or in a column. Gives `label` and `score`."""
        if isinstance(model_input, dict):
            model_input = pd.DataFrame(model_input)
        if isinstance(model_input, pd.DataFrame):
            model_input = _image_column(model_input)
        if isinstance(model_input, str | bytes | os.PathLike | Image):
            model_input = [model_input]
        images = model_input.tolist() if isinstance(model_input, np.ndarray) else list(model_input)
        rows = [(answer.label, answer.score) for answer in self._classifier.predict(images)]
        index = model_input.index if isinstance(model_input, pd.Series) else None
        return pd.DataFrame(rows, columns=["label", "score"], index=index)


def _image_column(frame: pd.DataFrame) -> pd.Series:
    if len(frame.columns) == 1:
        return frame.iloc[:, 0]
    if "image" not in frame.columns:
        raise ValueError(f"Give one column, or name the images' column 'image'. Got {list(frame.columns)}.")
    return frame["image"]


set_model(WidinModel())
