"""Are a model's answers right?"""
