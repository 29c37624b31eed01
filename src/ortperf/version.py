"""The version of ortperf."""

VERSION = "0.1.0"
