"""Learners that see a stream once, in a state of fixed size, and can be asked at any moment.

Each is a `StreamLearner`: a nearest class mean, a discriminant analysis or a fine-tuned network.
"""
