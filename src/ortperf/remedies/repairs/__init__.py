"""Remedies that undo the cause of a finding."""
