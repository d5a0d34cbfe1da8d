"""Static int8 quantisation.

Static, because ranges that are found at run time would make a row depend on the rest of its batch.
"""
