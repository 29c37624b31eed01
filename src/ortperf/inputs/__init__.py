"""Reads or makes the data sets that a model is fed."""
