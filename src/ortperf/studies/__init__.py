"""Each study builds Plans for the engine and returns a Result."""
