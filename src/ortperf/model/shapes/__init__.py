"""Follows shapes and small values through a graph, without running it."""
