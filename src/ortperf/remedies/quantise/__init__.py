"""Remedies that compute with fewer bits."""
