"""Starting or joining Ray, what the cluster can hold, and running work on it."""
