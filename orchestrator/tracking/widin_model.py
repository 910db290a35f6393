"""The saved classifier as an MLflow model. MLflow stores this file and runs it, in place of a pickle."""

import json
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.pyfunc import scoring_server
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from starlette.requests import Request
from starlette.responses import JSONResponse

import widin
from widin.model.requests import MOST_BYTES, MOST_IMAGES, answers_to, over_the_limit

LONGEST_REASON = 400
MOST_JSON_VALUES = 64 * MOST_IMAGES
"""Parsed, a body of tiny values takes dozens of times its size."""
_one_request_at_a_time = threading.Lock()
"""So that the limits of one request bound the memory of all."""
_servers_thread = ThreadPoolExecutor(1)
"""Each thread that computes gets helpers from OpenMP. With more helpers than cores, all run at half the speed."""
Output = TypeVar("Output")


class BadRequest(MlflowException, widin.InputError):
    def __init__(self, reason: str) -> None:
        MlflowException.__init__(self, reason, INVALID_PARAMETER_VALUE)
        self.key = None


class WidinModel(PythonModel):
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        self._classifier = _in_turn(lambda: widin.load(context.artifacts["classifier"]))
        if _is_served():
            # MLflow's own server is about to wrap its one handler in this. It has no other place for a limit.
            scoring_server._async_catch_mlflow_exception = _guarded

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        """Images, alone, in a list or in a column. Gives `label` and `score`, and what `top` and `sure` add."""
        try:
            return _in_turn(lambda: self._answer(_column_of(model_input), params or {}))
        except widin.InputError as error:
            raise BadRequest(str(error)[:LONGEST_REASON]) from None

    def _answer(self, column: Any, params: Mapping[str, Any]) -> pd.DataFrame:
        if (top := params.get("top", 1)) < 1:
            raise widin.InputError("The param `top` is a whole number from 1.")
        cuts = self._classifier.cuts() if params.get("sure") else None
        parts = [pd.DataFrame(answers.columns(top, cuts)) for answers in answers_to(self._classifier, column)]
        if not parts:
            return pd.DataFrame(columns=["label", "score"])
        answers = pd.concat(parts, ignore_index=True)
        return answers.set_index(column.index) if isinstance(column, pd.Series) else answers


def _is_served() -> bool:
    return f"{scoring_server.__name__}.app" in sys.modules


def _in_turn(work: Callable[[], Output]) -> Output:
    with _one_request_at_a_time:
        return _servers_thread.submit(work).result() if _is_served() else work()


def _column_of(given: Any) -> Any:
    if isinstance(given, list) and given and all(isinstance(row, dict) for row in given):
        return [_column_of(row) for row in given]
    if isinstance(given, dict | pd.DataFrame):
        names = list(given.keys())
        if len(names) != 1 and "image" not in names:
            raise widin.InputError(f"Give one column, or name the images' column 'image'. Got {names[:9]}.")
        given = given["image" if "image" in names else names[0]]
    return given.item() if isinstance(given, np.ndarray) and not given.ndim else given


@dataclass
class _Parsed:
    """As much of a request as MLflow's handler reads."""

    content: dict[str, Any]
    headers: Mapping[str, str]

    async def body(self) -> dict[str, Any]:
        return self.content


def _guarded(handler: Callable[[Any], Awaitable[Any]]) -> Callable[[Request], Awaitable[Any]]:
    """MLflow alone would read any number of bytes, pad each image to the longest, and echo a bad request."""

    async def invocations(request: Request) -> Any:
        try:
            content = _as_one_column(await _read(request))
            return await handler(_Parsed(content, {"content-type": "application/json"}))
        except widin.InputError as error:
            reason = str(error)
        except MlflowException as error:
            if error.get_http_status_code() >= 500:
                raise
            reason = str(error)
        return JSONResponse(
            {"error_code": "INVALID_PARAMETER_VALUE", "message": reason[:LONGEST_REASON]}, 400
        )

    return invocations


async def _read(request: Request) -> bytearray:
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise widin.InputError("Send JSON, with the header Content-Type: application/json.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise over_the_limit(MOST_BYTES, "bytes")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise over_the_limit(MOST_BYTES, "bytes")
    return body


def _as_one_column(body: bytearray) -> dict[str, Any]:
    if sum(map(body.count, b",[{")) > MOST_JSON_VALUES:
        raise over_the_limit(MOST_IMAGES, "images")
    try:
        content = json.loads(body)
        (form,) = content.keys() & scoring_server.SUPPORTED_FORMATS
        given = content[form]
        if form == scoring_server.DF_SPLIT:
            rows, names = given["data"], given.get("columns", ["image"])
            given = [dict(zip(names, row, strict=True)) if isinstance(row, list) else row for row in rows]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise widin.InputError(
            'Send JSON like {"inputs": ["BASE64", ...]}, or another of MLflow\'s forms.'
        ) from None
    images = column if isinstance(column := _column_of(given), list) else [column]
    if not all(isinstance(image, str) for image in images):
        raise widin.InputError("Send each image as text: base64 or a data URI.")
    rows = [[image] for image in images]
    return {scoring_server.DF_SPLIT: {"columns": ["image"], "data": rows}, "params": content.get("params")}


set_model(WidinModel())
