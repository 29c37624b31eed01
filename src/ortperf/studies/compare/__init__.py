"""Is B faster than A?"""
