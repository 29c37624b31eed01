"""Why is a model slow, and which remedy makes it faster?"""
