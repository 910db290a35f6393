"""Running stages once: the pipeline, the store of their outputs, and its cleaning."""
