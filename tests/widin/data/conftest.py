import pytest


@pytest.fixture(scope="module", autouse=True)
def archives_unpack_aside(tmp_path_factory):
    """Keeps unpacked archives out of the user's cache."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("widin.data.archives.user_cache_path", lambda name: cache)
        yield cache
