"""Functions of a new domain's embeddings: correcting a model, choosing images to label, and checking the result."""
