"""A sweep from start to end: its identity, its outputs and its audit."""
