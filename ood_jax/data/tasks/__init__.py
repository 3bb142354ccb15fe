"""Tasks that are generated, or are derived from a `Dataset`: one module for each family.

Those that a run draws anew for each seed are pytrees, which are called with a key and can be
traced. The others are made once, on the host. Readers of users' own files do not belong here.
"""
