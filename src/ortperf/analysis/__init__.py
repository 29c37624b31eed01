"""Measurements in, conclusions out."""
