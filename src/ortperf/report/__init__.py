"""Presents a Summary. It chooses what to show and how; every figure and decision comes from analysis/."""
