"""Built-in steps around a layer, chosen by what the model's own files say.

`registry` finds a version's task. Only then is its module imported, with the libraries it needs.
"""
