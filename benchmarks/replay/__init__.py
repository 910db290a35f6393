"""Searches on a simulated clock, over trials that were really trained."""
