"""WIDIn and its baselines in plain PyTorch."""
