"""One module for each study, which turns its Summary into a Document."""
