"""What a method asks of its data, its model and the loop that trains it."""

import enum


class Needs(enum.Flag):
    """A learner's `needs`, joined by `|`. The domains study supplies each, or says why it cannot.

    Attributes:
        NOTHING: Batches of labelled rows are enough.
        CLASSES: The "softmax" or the "logistic" loss.
        ROW_IDS: `Batch.census`, to know a row when it comes again.
        CLASS_SIZES: `Batch.census`, for the classes' shares of the training rows.
        GROUP_SIZES: The same for the groups, so the method reads group labels.
        BALANCED: `Batch.balanced`.
        UNLABELLED: `Batch.unlabelled`.
        SURVEY: Many distinct rows of each environment in the batch that `init` gets.
        CHECKPOINTS: A call of `checkpoint` before each evaluation.
        VALIDATION: Validation rows in that call.
        POOLED_REFIT: Rows for `finish` that are drawn without regard to environments or groups.
        FEATURES: Features that the model learns, since the penalty acts on them.
        LINEAR_HEAD: A model that ends with one dense layer.
        PRETRAINED: A model whose first weights are of use.
        RAW_INPUTS: Inputs that are one array of quantities, which the method may change.
        TEST_SETS: Predictions that depend on the other rows, so `predict_sets` must be called.
    """

    NOTHING = 0
    CLASSES = enum.auto()
    ROW_IDS = enum.auto()
    CLASS_SIZES = enum.auto()
    GROUP_SIZES = enum.auto()
    BALANCED = enum.auto()
    UNLABELLED = enum.auto()
    SURVEY = enum.auto()
    CHECKPOINTS = enum.auto()
    VALIDATION = enum.auto()
    POOLED_REFIT = enum.auto()
    FEATURES = enum.auto()
    LINEAR_HEAD = enum.auto()
    PRETRAINED = enum.auto()
    RAW_INPUTS = enum.auto()
    TEST_SETS = enum.auto()


SIZES = Needs.CLASS_SIZES | Needs.GROUP_SIZES
CENSUS = SIZES | Needs.ROW_IDS
