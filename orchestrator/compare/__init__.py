"""After the search: the winner and its baselines over seeds, scored on the test images at last."""
