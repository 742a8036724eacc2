"""Runs in a throw-away copy of the recorded Python, 3.10 or later, to describe its values.

The copy can open no file and call no GPU. So these modules import nothing that may be unloaded, and the server runs
them as one text. Their imports of each other are for the type checker alone.
"""
