"""Named settings: `STUDY/NAME.py` has a `get_config()`."""
