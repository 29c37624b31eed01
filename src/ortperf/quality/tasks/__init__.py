"""One scorer for each kind of output. Each is pure: answers in, numbers out."""
