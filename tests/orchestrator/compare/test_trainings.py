from dataclasses import replace

from orchestrator.compare.trainings import trainings_of


def test_each_head_has_its_own_curves_and_a_shared_projector_has_one(workshop):
    rates = {4: 0.01, 9: 0.2}
    members = [{"weight": 1, "changes": {"head.lr": rate}, "trial": trial} for trial, rate in rates.items()]
    members.append({"weight": 1, "changes": {"method": "ridge"}, "trial": 2})
    word, *heads = trainings_of(workshop.ensemble({"members": members}), workshop.stored, 0)
    assert (word.stage, [head.trial for head in word.heads]) == ("word", [4, 9])
    for training, (trial, rate) in zip(heads, rates.items(), strict=True):
        workshop.fit({"head.lr": rate}, alone := replace(workshop.stored, last_curves={}))
        assert [head.trial for head in training.heads] == [trial]
        assert training.curves["loss"] == alone.curves()["head/loss"]
    assert heads[0].curves != heads[1].curves
