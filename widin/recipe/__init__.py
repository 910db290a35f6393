"""Every setting of a model. Nothing here imports torch, so a spec is read and checked at once."""
