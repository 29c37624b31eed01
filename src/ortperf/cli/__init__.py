"""The commands: flags in, a study called, reports out."""
