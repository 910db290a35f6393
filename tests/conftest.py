import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true", AWS_EC2_METADATA_DISABLED="true", RAY_USAGE_STATS_ENABLED="0"
)
for inherited in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "WIDIN_DATA"):
    os.environ.pop(inherited, None)

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")

LONGEST_FIRST = (
    "faults/test_cluster.py",
    "faults/test_driver.py",
    "faults/",
    # These stay together, because they share one Ray.
    "sweeps/test_sweep.py",
    "sweeps/test_clip.py",
    "sweeps/",
    "test_bundled_specs.py",
    "test_wheel.py",
    "orchestrator/runtime/",
    "test_gpu_benchmark.py",
    "widin/test_accelerator.py",
    "widin/encoders/",
    "widin/model/",
    "orchestrator/tracking/",
)


def pytest_collection_modifyitems(items):
    """The short files come last, so that neither process is left alone with a long one."""

    def place(item):
        starts = [item.nodeid.startswith(f"tests/{path}") for path in LONGEST_FIRST]
        return [*starts, True].index(True)

    items.sort(key=place)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("WIDIN_TEST_DATA"):
        pytest.skip("WIDIN_TEST_DATA does not name the folder of real test data")
    return Path(os.environ["WIDIN_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def openai_clip():
    """The name of OpenAI's ViT-B/32, which some mirrors of the hub refuse."""
    from widin.core.errors import InputError
    from widin.encoders import EncodersConfig, resolve

    name = "open_clip:ViT-B-32/openai"
    try:
        resolve(EncodersConfig(image=name))
    except InputError as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if status not in (403, 404):
            raise
        pytest.skip(f"the hub answers {status} for {name}")
    return name


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    from tests.support.workshop import Workshop  # torch takes seconds to import

    return Workshop(tmp_path_factory.mktemp("workshop"))


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    """Keeps a plan's notes on image files out of the user's cache."""
    monkeypatch.setattr("orchestrator.spec.indexing.user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture(autouse=True)
def one_thread_for_tiny_models(request):
    """More threads only wait for each other, which on a busy machine is several times slower."""
    if "workshop" not in request.fixturenames:
        yield
        return
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
