"""Records the sessions of a program that knows nothing of ortperf."""
