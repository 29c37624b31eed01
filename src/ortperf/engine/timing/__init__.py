"""The rounds of a group: their processes, their turns, their lengths, and when they stop."""
