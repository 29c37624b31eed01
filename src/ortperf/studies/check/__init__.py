"""Does each benchmark of a suite keep its limits?"""
