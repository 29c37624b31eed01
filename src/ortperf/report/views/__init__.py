"""One module for each command, which turns what it found into a Document.

A study's module is named as its kind, and has the two functions of `layout.View`. Nothing else need list it.
"""
