"""The saved classifier as an MLflow model. MLflow stores this file and runs it, in place of a pickle."""

import base64
import binascii
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.pyfunc import PyFuncModel
from mlflow.pyfunc.model import PythonModel, PythonModelContext

import widin
from widin.model.given import each_of

SERVERS = ("mlflow.pyfunc.scoring_server.app", "mlserver")
SERVING_VARIABLES = ("WIDIN_SERVING", "IS_IN_DB_MODEL_SERVING_ENV")
SHORTEST_BASE64 = 60


class BadRequest(MlflowException):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, INVALID_PARAMETER_VALUE)
        self._reason = reason[:500]

    def serialize_as_json(self) -> str:
        """The server puts the whole request in front of `message`."""
        return json.dumps({"error_code": self.error_code, "message": self._reason})


class WidinModel(PythonModel):
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        self._classifier = widin.load(context.artifacts["classifier"])
        _let_the_model_check_its_input()

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Images, alone, in a list or in a column. Gives `label` and `score`, and what `top` and `sure` add."""
        served = _is_served()
        try:
            return self._answer(_column_of(model_input), params or {}, served)
        except widin.InputError as error:
            if served:
                raise BadRequest(str(error)) from None
            raise

    def _answer(self, column: Any, params: Mapping[str, Any], served: bool) -> pd.DataFrame:
        top, sure = params.get("top", 1), params.get("sure", False)
        if params.keys() - {"top", "sure"} or type(top) is not int or top < 1 or not isinstance(sure, bool):
            raise widin.InputError("The params are `top`, a whole number from 1, and `sure`, true or false.")
        cuts = self._classifier.cuts() if sure else None
        images = (_decoded(number, image, served) for number, image in enumerate(each_of(column)))
        parts = [pd.DataFrame(one.columns(top, cuts)) for one in self._classifier.answer_all(images)]
        if not parts:
            return pd.DataFrame(columns=["label", "score"])
        answers = pd.concat(parts, ignore_index=True)
        return answers.set_index(column.index) if isinstance(column, pd.Series) else answers


def _is_served() -> bool:
    by_variable = any(os.environ.get(name, "").lower() in ("1", "true") for name in SERVING_VARIABLES)
    return by_variable or any(module in sys.modules for module in SERVERS)


def _column_of(given: Any) -> Any:
    if isinstance(given, list) and given and all(isinstance(row, dict) for row in given):
        given = pd.DataFrame(given)
    if isinstance(given, dict | pd.DataFrame):
        names = list(given.keys())
        if len(names) != 1 and "image" not in names:
            raise widin.InputError(f"Give one column, or name the images' column 'image'. Got {names}.")
        given = given["image" if "image" in names else names[0]]
    return given.item() if isinstance(given, np.ndarray) and not given.ndim else given


def _decoded(number: int, image: object, served: bool) -> Any:
    """Text is base64, a data URI or, in a process that serves no one, a path."""
    if not isinstance(image, str):
        if served and not isinstance(image, bytes):
            raise widin.InputError(f"Image {number} is not text. Send each image as base64 or as a data URI.")
        return image
    is_uri = image.startswith("data:") and ";base64," in image[:200]
    if not (served or is_uri) and ("." in image or len(image) < SHORTEST_BASE64 or os.path.exists(image)):  # noqa: PTH110
        return image
    text = "".join((image.partition(",")[2] if is_uri else image).split()).rstrip("=")
    try:
        return base64.b64decode((text + "=" * (-len(text) % 4)).translate({45: "+", 95: "/"}), validate=True)
    except (binascii.Error, ValueError):
        if not (served or is_uri):
            return image
        raise widin.InputError(
            f"Image {number} is not base64 or a data URI. A served model reads no paths and no addresses."
        ) from None


def _let_the_model_check_its_input() -> None:
    """No signature describes "text, bytes, pictures or arrays, in any column", and MLflow would refuse them.

    Models that do not carry our mark are left as they are.
    """
    enforcing = PyFuncModel.predict
    if hasattr(enforcing, "spares_widin"):
        return

    def predict(self: PyFuncModel, data: Any, params: dict[str, Any] | None = None) -> Any:
        if (self.metadata.metadata or {}).get("widin.checks_its_input"):
            return self.unwrap_python_model().predict(None, data, params)
        return enforcing(self, data, params)

    predict.spares_widin = True  # type: ignore[attr-defined]
    PyFuncModel.predict = predict  # type: ignore[method-assign]


set_model(WidinModel())
