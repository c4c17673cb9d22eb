"""Encode texts as vectors: model selection, the back ends, the embedding cache and the neighbour search."""

from hf_dedup.encoders.catalogue import ENGLISH, MULTILINGUAL, STATIC
from hf_dedup.encoders.encoder import Encoder, Model, get_model_identity, load_encoder, load_multilingual_encoder
from hf_dedup.encoders.language import choose_model

__all__ = [
    "ENGLISH",
    "MULTILINGUAL",
    "STATIC",
    "Encoder",
    "Model",
    "choose_model",
    "get_model_identity",
    "load_encoder",
    "load_multilingual_encoder",
]
