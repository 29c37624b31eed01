"""Two models' graphs side by side: their matching nodes, and the slices of them that a search runs."""
