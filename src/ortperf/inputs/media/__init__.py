"""Prepares people's own files for a model: text, pictures, recordings and tables."""
