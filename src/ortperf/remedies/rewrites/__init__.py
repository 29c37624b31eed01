"""Remedies that keep the numbers, and change the graph."""
