"""The figures of each Case, and the ratios between Cases."""
