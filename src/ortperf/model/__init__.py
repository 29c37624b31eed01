"""What a model file is, apart from its inputs: its graph, its weights and the shapes that flow through it."""
