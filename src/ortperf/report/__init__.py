"""Presents a Summary. Nothing is computed here."""
