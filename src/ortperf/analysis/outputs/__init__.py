"""How far outputs are from their references."""
