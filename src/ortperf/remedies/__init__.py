"""The ways to make a model faster, one in each file.

Each file has a function that reads the model at `source` and writes another at `target`. With `large`, the weights go
into a file of their own. The function imports all that it needs, and nothing of ortperf, because its text is also what
the user is given to make the model again.
"""
