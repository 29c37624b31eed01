"""Ranks the nodes that add the error which reaches the outputs, and asks the causes about them."""
