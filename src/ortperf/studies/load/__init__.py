"""How long do requests take when they arrive at a rate?"""
