"""What is read from a GPU, besides the timings."""
