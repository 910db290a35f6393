"""Metrics, and the rules that choose between trials."""
