"""What a generative model is fed at each step of a generation."""
