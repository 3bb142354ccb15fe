"""From a finished sweep to predictions for new rows. See docs/models.md.

A launch ends by writing a `catalogue` of the chosen models, and `model` loads one. `new_rows` reads
what it is applied to. `kinds` lists the kinds of model, of which `network` is one.
"""
