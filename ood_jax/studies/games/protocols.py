"""What each game takes for the fields that a config leaves out: a scale that suits two cores."""

from typing import Any

GRAPH_ENCODERS = ("gcn", "sage", "sage_pool", "sage_gcn")
SYMBOLIC_ENCODERS = (*GRAPH_ENCODERS, "sequence", "bow", "bow_sum", "linear")
VISUAL_ENCODERS = ("frozen", "scratch_cnn", "scratch_resnet18", "scratch_resnet50")
CHANNELS = ("straight_through", "gumbel", "reinforce")

LEARNING_RATES = {"adam": 1e-3, "lars": 2.4, "sgd": 0.1}

_SYMBOLIC = {
    "encoders": ("gcn", "sequence", "bow", "bow_sum"),
    "vocab_size": (10,),
    "message_length": (3,),
    "distractors": (9,),
    "channel": ("straight_through",),
    "temperature": 4.0,
    "entropy_weight": 0.02,
    "hidden": 128,
    "optimiser": "adam",
    "weight_decay": 0.0,
    "cosine": False,
    "steps": 2000,
}
PROTOCOLS: dict[str, dict[str, Any]] = {
    "tree": _SYMBOLIC | {"properties": (10, 6, 8)},
    "graph": _SYMBOLIC | {"nodes": 10, "objects": 2000, "edge_probability": 0.5},
    "visual": {
        "encoders": ("frozen",),
        "vocab_size": (512,),
        "message_length": (1,),
        "distractors": (127,),
        "channel": ("gumbel",),
        "temperature": 5.0,
        "entropy_weight": 0.0,
        "hidden": 256,
        "optimiser": "lars",
        "weight_decay": 1e-5,
        "cosine": True,
        "steps": 1000,
    },
}


def validation_size(training: int, distractors: int) -> int:
    """How many of the training objects are set aside to select draws: a tenth, or one round."""
    return max(round(0.1 * training), distractors + 1)
