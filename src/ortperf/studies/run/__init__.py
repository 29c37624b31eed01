"""How fast is one model?"""
