"""What a graph demands of its inputs, learnt without its weights."""
