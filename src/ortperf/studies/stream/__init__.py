"""How long does a chunk take, in a model that carries state?"""
