"""How fast does a language model make tokens?"""
