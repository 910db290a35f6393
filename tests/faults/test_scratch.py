import subprocess
import sys
from pathlib import Path

from orchestrator.storage.scratch import scratch_folder

HOLDER = """
import sys
from orchestrator.storage.scratch import scratch_folder
with scratch_folder(sys.argv[1]) as folder:
    (folder / "work").mkdir()
    print(folder, flush=True)
    input()
"""


def test_only_the_folder_of_a_dead_holder_is_removed(tmp_path):
    (strangers := tmp_path / "widin-notes").mkdir()
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        held = Path(holder.stdout.readline().strip())
        with scratch_folder(str(tmp_path)) as first, scratch_folder(str(tmp_path)) as second:
            assert set(tmp_path.iterdir()) == {strangers, held, first, second}
        holder.kill()
    assert (held / "work").exists()
    with scratch_folder(str(tmp_path)):
        pass
    assert list(tmp_path.iterdir()) == [strangers]
