"""Reads people's own data for a model: arrays, test data, text, tables, pictures and sound."""
