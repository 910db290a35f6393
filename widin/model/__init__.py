"""What predicts: heads, towers, scoring and the saved classifier."""
