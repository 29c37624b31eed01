"""Finds models, learns what their graphs demand, and makes or reads their inputs."""
