"""Flax modules. Each takes `train` as its last argument, which is false by default."""

from ood_jax.nets.agents import Listener, Speaker, SymbolListener, SymbolSpeaker
from ood_jax.nets.backbones import cnn_stages, densenet_stages, resnet12_stages, wrn28_stages
from ood_jax.nets.cnn import CNN
from ood_jax.nets.encoders import GCN, BagOfWords, GraphSAGE, SequenceEncoder
from ood_jax.nets.graphs import Graphs
from ood_jax.nets.heads import ImageClassifier, RelationNetwork
from ood_jax.nets.mlp import MLP
from ood_jax.nets.nfm import NFM, Stages, with_attention
from ood_jax.nets.resnet import ResNet
from ood_jax.nets.stream_cnn import StreamCNN

__all__ = [
    "CNN",
    "GCN",
    "MLP",
    "NFM",
    "BagOfWords",
    "GraphSAGE",
    "Graphs",
    "ImageClassifier",
    "Listener",
    "RelationNetwork",
    "ResNet",
    "SequenceEncoder",
    "Speaker",
    "Stages",
    "StreamCNN",
    "SymbolListener",
    "SymbolSpeaker",
    "cnn_stages",
    "densenet_stages",
    "resnet12_stages",
    "with_attention",
    "wrn28_stages",
]
