"""Learners that are built around any other learner, and that can be built around each other.

`averaging` reports a mean of the weights that training passes through. `pretrained` guards the
features of a pretrained model. `combining` trains several learners and merges them. `erm_pp` is one
published recipe that is made of such parts.
"""
