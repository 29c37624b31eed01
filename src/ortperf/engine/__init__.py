"""Turns a Plan into Replicates: rounds of fresh worker processes."""
