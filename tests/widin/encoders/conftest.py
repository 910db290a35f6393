import shutil
from functools import cache

import pytest
import torch

from tests.support.encoder_zoo import ZOO, folder_of

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """The encoder name of a specimen, built on first use."""
    return cache(lambda kind: ZOO[kind].build(tmp_path_factory.mktemp(kind)))


@pytest.fixture
def copy_of(zoo, tmp_path):
    """The name of a copy that a test may change."""

    def copy(kind):
        name = zoo(kind)
        return f"{name.partition(':')[0]}:{shutil.copytree(folder_of(name), tmp_path / 'é copy' / kind)}"

    return copy
