"""PP-OCR: the tasks of its parts, and `read`, which joins them.

`parts` recognises them, and is the only module here that needs no extra. A page goes from `reading`
through `page` to `search`, `lines` and `order`.
"""
