"""Which models does a program call, with which options and inputs, and for how much of its time?"""
