"""Benchmarks. Each module's `run()` times ours beside a baseline and returns at least `ratio`."""
