from orchestrator.console.display import Work


def test_the_time_left_leaves_out_the_wait_for_a_worker_and_progress_never_falls(monkeypatch):
    work, details = Work("Embedding images", images=1000, began=0), []
    for clock, fraction in (600, 0), (700, 0.1), (710, 0.2), (710, 0.15):
        monkeypatch.setattr("time.monotonic", lambda clock=clock: clock)
        work.reach(fraction)
        details.append(work.detail)
    assert details == ["", "10%", *["20%, 10.0 images/s, 1:20 left"] * 2]
