"""Image files: `folders` finds them, `sources` stands in for them, and `pixels` decodes them."""
