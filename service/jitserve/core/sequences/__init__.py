"""State that the server keeps between the steps of a sequence.

`steps` takes a request through its turn. `records` has the rules of a sequence's life, `lines` the
order of its steps, and `state` the form of its tensors.
"""
