"""Each worker of an embedded Ray imports this first, ahead of the large libraries."""

from orchestrator.runtime.start import collect_garbage_rarely

collect_garbage_rarely()
