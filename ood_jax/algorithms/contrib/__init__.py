"""Methods that belong to no family and are kept for comparison's sake, one short file each.

They are exported, tested and searched like the others. Nothing else in the library builds on them.
"""
