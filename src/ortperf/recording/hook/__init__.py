"""What runs inside the recorded program, whose Python may be older than ours and may lack ortperf.

These files use the standard library and that program's NumPy alone, and import each other by relative names.
"""
