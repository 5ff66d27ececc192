"""Two functions for ``Pretrained(rename=...)``, from Gluon's names to those of published models."""

import re


def to_timm(name):
    """From the model zoo's resnet18_v1 or resnet34_v1 to timm's resnet18 or resnet34."""
    name = re.sub(r"^features\.([4-7])\.", lambda stage: f"layer{int(stage[1]) - 3}.", name)
    layers = {
        "features.0": "conv1",
        "features.1": "bn1",
        "body.0": "conv1",
        "body.1": "bn1",
        "body.3": "conv2",
        "body.4": "bn2",
        "output": "fc",
    }
    return _replaced(name, layers)


def to_transformers(name):
    """From gluonnlp's BERTModel to the BertModel of Transformers."""
    parts = {
        "word_embed.0": "embeddings.word_embeddings",
        "token_type_embed.0": "embeddings.token_type_embeddings",
        "encoder.position_weight": "embeddings.position_embeddings.weight",
        "encoder.layer_norm": "embeddings.LayerNorm",
        "transformer_cells": "layer",
        "attention_cell.proj_": "attention.self.",
        "proj": "attention.output.dense",
        "ffn.ffn_1": "intermediate.dense",
        "ffn.ffn_2": "output.dense",
        "ffn.layer_norm": "output.LayerNorm",
        "layer_norm": "attention.output.LayerNorm",
        "pooler": "pooler.dense",
    }
    return _replaced(name, parts)


def _replaced(name, parts):
    for old, new in parts.items():
        name = name.replace(old, new)
    return name
