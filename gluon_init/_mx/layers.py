"""What kind of layer a block is, and the settings that Gluon keeps private."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from mxnet import gluon
from mxnet.gluon import nn, rnn

from . import GLUON_2

_EMBEDDINGS = nn.Embedding if GLUON_2 else (nn.Embedding, gluon.contrib.nn.SparseEmbedding)


class Geometry(NamedTuple):
    """How a layer's weight is laid out, in the words of ``LayerInfo``."""

    kind: str
    in_axis: int = 1
    out_axis: int = 0
    groups: int = 1
    stride: tuple[int, ...] = ()


DENSE = Geometry("dense")
EMBEDDING = Geometry("embedding", in_axis=0, out_axis=1)
UNKNOWN = Geometry("other")


def is_convolution(block: Any) -> bool:
    """Transposed or not."""
    return isinstance(block, nn.conv_layers._Conv)


def is_affine(block: Any) -> bool:
    return isinstance(block, nn.Dense) or is_convolution(block)


def is_transposed(block: Any) -> bool:
    return is_convolution(block) and block._op_name.lower() == "deconvolution"


def is_embedding(block: Any) -> bool:
    return isinstance(block, _EMBEDDINGS)


def is_fused_rnn(block: Any) -> bool:
    return isinstance(block, rnn.rnn_layer._RNNLayer)


def has_flat_parameter(block: Any) -> bool:
    """MXNet 2 keeps all the weights and biases of a fused RNN layer in one vector."""
    return GLUON_2 and is_fused_rnn(block)


def is_recurrent(block: Any) -> bool:
    return is_fused_rnn(block) or isinstance(block, rnn.RecurrentCell)


def groups(block: Any) -> int:
    return int(block._kwargs["num_group"]) if is_convolution(block) else 1


def geometry(block: Any) -> Geometry:
    if isinstance(block, nn.Dense):
        return DENSE
    if is_embedding(block):
        return EMBEDDING
    if is_convolution(block):
        layout, stride = block._kwargs["layout"], block._kwargs["stride"]
        return convolution_geometry(is_transposed(block), layout, groups(block), stride)
    if is_fused_rnn(block):
        return Geometry(recurrent_kind(block._mode))
    if isinstance(block, rnn.RecurrentCell):
        return Geometry(recurrent_kind(block._alias()))
    return UNKNOWN


def convolution_geometry(transposed: bool, layout: str, groups: int, stride: Any) -> Geometry:
    """A weight's second channel axis lies where the layout has its channels."""
    second = len(layout) - 1 if layout.endswith("C") else 1
    stride = tuple(map(int, stride))
    if transposed:
        return Geometry("transposed_convolution", 0, second, groups, stride)
    return Geometry("convolution", second, 0, groups, stride)


def recurrent_kind(mode: str) -> str:
    """From MXNet's name for a mode or a cell, such as "rnn_tanh", "lstmp" or "conv_gru"."""
    found = re.fullmatch(r"(conv_)?(rnn|gru|lstm)(p|_relu|_tanh)?", mode)
    return found[2] if found else "other"


def is_norm(block: Any) -> bool:
    return isinstance(
        block, (nn.basic_layers._BatchNorm, nn.LayerNorm, nn.InstanceNorm, nn.GroupNorm)
    )
