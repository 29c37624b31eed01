"""Why answers differ: one cause in each file, with its evidence and its cure."""
