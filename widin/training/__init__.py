"""The stages that train something, and the one loop that they share."""
