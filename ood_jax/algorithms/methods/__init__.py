"""The main methods, with a file for each family that shares an idea.

A new method joins the family whose opening paragraph describes it. Its mathematics goes in `ops` if
it is of use without a learner.
"""
