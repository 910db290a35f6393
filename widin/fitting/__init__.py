"""What a method works with: the shared settings, and the source's data in the recipe's space."""
