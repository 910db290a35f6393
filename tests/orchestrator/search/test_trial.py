import pytest
import torch

from orchestrator.runtime.placement import Share
from orchestrator.search.trial import TrialKit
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
    assert kit.run(TrialRecord(number=0, started=0), print).error == "OutOfMemoryError: full"
    with pytest.raises(torch.AcceleratorError):
        kit.run(TrialRecord(number=1, started=0), print)
