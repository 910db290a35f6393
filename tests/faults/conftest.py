from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.faults.bench", "tests.faults.processes")


@pytest.fixture(scope="module")
def new_bench(tmp_path_factory):
    """Takes the spec's settings by dotted key."""
    from tests.faults.bench import bench_in

    with ExitStack() as stack:
        yield lambda settings: stack.enter_context(bench_in(tmp_path_factory.mktemp("bench"), settings))
