"""Which versions should be served, and loading them.

In the supervisor, `sources` fetch files and `scanning` finds models among them. `plan` picks each
model's next step, `manager` takes it, and `loading` sends a `Load` to the workers. Only `building`
runs in those.
"""
