"""The measured process. It decides nothing, and imports neither NumPy nor typing, so that it starts fast."""
