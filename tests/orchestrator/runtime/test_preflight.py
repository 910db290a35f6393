import errno
import subprocess
import sys

import pytest

from orchestrator.runtime.preflight import check_storage
from orchestrator.storage.place import Place
from widin.core.errors import InputError


def test_a_new_folder_is_a_good_storage_and_is_left_empty(tmp_path):
    check_storage(Place.parse(tmp_path / "new/runs"))
    assert list((tmp_path / "new/runs").iterdir()) == []


@pytest.mark.parametrize("below", ["file", "file/runs"])
def test_a_storage_that_cannot_be_written_is_refused(tmp_path, below):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        check_storage(Place.parse(tmp_path / below))


def test_a_storage_that_cannot_write_exclusively_is_refused(tmp_path, monkeypatch):
    write = Place.write

    def only_replacing(place, content, *, replace=True):
        if not replace:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        write(place, content)

    monkeypatch.setattr(Place, "write", only_replacing)
    with pytest.raises(InputError, match=r"cannot be written: .*Operation not supported"):
        check_storage(Place.parse(tmp_path))


def test_the_runtime_is_imported_without_ray_or_torch():
    code = (
        "import sys; from orchestrator.runtime import capacity, preflight, start; start.quiet_environment(); "
        "print({'ray', 'torch', 'mlflow'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
