"""What several studies use: `Study` and `Plan`, a config's common fields, and the functions that
turn a field into data, a model or a learner. Nothing here imports a study.
"""
