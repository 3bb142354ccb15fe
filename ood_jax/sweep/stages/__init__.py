"""The stages of a sweep, a file each: identify, plan, size, compile, execute and record.

Each takes the value that the stage before it returned, and imports from no later stage.
`observe.py` is the host's part of executing, and `keep.py` the part of recording that keeps models.
"""
