import pytest
import torch

from orchestrator.runtime.placement import Share
from orchestrator.search.trial import Starved, TrialKit
from orchestrator.stages.store import StageStore
from orchestrator.storage.place import Place
from orchestrator.storage.records import TrialRecord
from widin.methods.ensemble import Ensemble


def test_a_cuda_error_ends_the_process_where_another_error_fails_the_trial(workshop, tmp_path, monkeypatch):
    plan, errors = workshop.plan(tmp_path), [torch.OutOfMemoryError("full"), torch.AcceleratorError("ECC")]
    kit = TrialKit.of(
        plan, plan.task, StageStore(Place.parse(tmp_path)), Share(torch.get_num_threads(), gpus=0)
    )

    def fit(*_):
        raise errors.pop(0)

    monkeypatch.setattr(Ensemble, "fit", fit)
    assert kit.run(TrialRecord(number=0, started=0)).error == "OutOfMemoryError: full"
    with pytest.raises(torch.AcceleratorError):
        kit.run(TrialRecord(number=1, started=0))


GREEDY = """
import torch
from widin.plugins import Method

def fit(data, settings):
    raise torch.OutOfMemoryError("CUDA out of memory")

METHOD = Method("greedy", fit)
"""


@pytest.mark.usefixtures("own_cache")
def test_a_lack_of_gpu_memory_fails_only_a_trial_that_has_a_whole_gpu(workshop, tmp_path, monkeypatch):
    monkeypatch.setenv("WIDIN_LOGICAL_GPUS", "1")
    (tmp_path / "greedy.py").write_text(GREEDY)
    plan, store = workshop.plan(tmp_path, {"method": "greedy.py:METHOD"}), StageStore(Place.parse(tmp_path))

    def run_on(gpus):
        return TrialKit.of(plan, plan.task, store, Share(1, gpus)).run(TrialRecord(number=0, started=0))

    assert "out of memory" in run_on(1).error
    with pytest.raises(Starved):
        run_on(0.5)
