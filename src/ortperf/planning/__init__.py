"""What the studies share: their options, their Cases, and the Context in which they measure."""
