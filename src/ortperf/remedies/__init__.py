"""The ways to make a model faster, one in each file of the sub-folders.

Each file has a function of its own name, which takes a model and gives another. They run only in a child process, or
in the user's own program, so the rest of ortperf knows them by their rows in catalog.py.
"""
