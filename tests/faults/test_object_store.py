"""An object store gives no snapshot: a reader opens an object, and fetches it later."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.storage import Place
from tests.support.s3 import s3_server

pytestmark = pytest.mark.slow


def test_an_object_that_is_being_replaced_is_read_whole():
    """A lease that was read cut short would pass for a damaged one, and be taken from its holder."""
    versions = [b"<" + b"x" * size + b">" for size in range(150)]
    with s3_server() as s3, ThreadPoolExecutor(1) as writer:
        place = Place.parse(s3.uri()) / "growing"
        place.write(versions[0])
        writing = writer.submit(lambda: [place.write(version) for version in versions])
        seen = {place.read()}
        while not writing.done():
            seen.add(place.read())
        writing.result()
    assert len(seen) > 1
    assert seen <= set(versions)
