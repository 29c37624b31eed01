"""How fast is every combination of models and settings?"""
