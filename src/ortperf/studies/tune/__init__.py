"""Which session settings are best?"""
