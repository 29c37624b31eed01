"""Whether a model's answers are right and, if they are not, why. It runs no model itself."""
