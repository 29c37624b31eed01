"""The data that is saved: options, Plan, Replicates and Summary."""
