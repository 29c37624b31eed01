"""Lays a Document out as text, a page, rows or an image."""
