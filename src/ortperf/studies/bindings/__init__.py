"""What does each Python binding cost per call?"""
