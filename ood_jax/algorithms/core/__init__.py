"""What every method is built from. Code belongs here once two families of methods need it.

`learner` has the shape of a method, and `erm` the gradient step that most of them inherit. `models`
says what a model is, and `stateful` adapts Linen and NNX to that. `risks/` computes what objectives
read. `search` has the distributions that hyperparameters are drawn from.
"""
