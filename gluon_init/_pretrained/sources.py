"""Read a checkpoint of any kind as a mapping of names to arrays. Nothing is unpickled."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import Any, Callable, Dict

import mxnet as mx
import numpy as np

from .. import _checks
from .._mx import arrays, parameters, structure
from .._mx.protocols import Array

Arrays = Dict[str, Any]

_MXNET_MAGIC = (0x112).to_bytes(8, "little")
_BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # as MXNet spells it; NumPy has none


def read(source: Any) -> Arrays:
    """The values are as the source holds them. ``to_numpy`` converts those that are needed."""
    if isinstance(source, mx.gluon.Block):
        return {name: p for place in structure.walk(source) for name, _, p in place.parameters()}
    if isinstance(source, str):
        read_file = reader(source)
        try:
            source = read_file(source)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            raise _damaged(source, str(error).strip().rpartition("\n")[2]) from error
    # ``export`` and a Module's checkpoint mark each name as an argument or an auxiliary state.
    return {re.sub("^(arg|aux):", "", str(name)): value for name, value in source.items()}


def reader(path: str) -> Callable[[str], Arrays]:
    """By the file's first bytes and not by its name: MXNet 2 writes .params as NumPy's .npz."""
    with open(path, "rb") as file:
        start = file.read(9)
    if start[8:] == b"{":
        return _read_safetensors
    if start.startswith(_MXNET_MAGIC):
        return _read_params
    is_pickle = start.startswith(b"\x80")
    if start.startswith(b"PK"):
        try:
            with zipfile.ZipFile(path) as archive:
                is_pickle = any(name.endswith(".pkl") for name in archive.namelist())
        except zipfile.BadZipFile as error:
            raise _damaged(path, str(error)) from None
        if not is_pickle:
            return _read_npz
    if is_pickle or path.lower().endswith((".pt", ".pth")):
        converted = str(Path(path).with_suffix(".safetensors"))
        raise ValueError(
            f"source '{path}' is a pickle, which could run any code, so it is never opened. "
            "Convert a PyTorch state dict where PyTorch is installed:\n"
            "    import safetensors.torch, torch\n"
            f"    state = torch.load({path!r}, map_location='cpu', weights_only=True)\n"
            "    state = {name: value.contiguous().clone() for name, value in state.items()}\n"
            f"    safetensors.torch.save_file(state, {converted!r})"
        )
    raise ValueError(
        f"source '{path}' is no .params, .safetensors or .npz file: it starts with {start!r}. "
        "Pass the file that holds the weights, and check that its download has finished."
    )


def _damaged(path: str, reason: str) -> ValueError:
    return ValueError(
        f"source '{path}' cannot be read ({reason}). If it is cut short, fetch or save it again."
    )


def _read_safetensors(path: str) -> Arrays:
    import safetensors

    with safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        found = {n: file.get_tensor(n) for n in names if file.get_slice(n).get_dtype() != "BF16"}
    if len(found) < len(names):  # the library gives bfloat16 only as bytes
        whole = Path(path).read_bytes()
        for name, raw in safetensors.deserialize(whole):  # type: ignore[no-untyped-call, unused-ignore]
            if name not in found:
                found[name] = np.frombuffer(raw["data"], _BFLOAT16).reshape(raw["shape"])
    return {name: found[name] for name in names}


def _read_params(path: str) -> Arrays:
    def load(np_shape: bool) -> Arrays:
        with mx.util.np_array(False), mx.util.np_shape(np_shape):
            loaded = mx.nd.load(path)
            if not isinstance(loaded, dict):
                raise ValueError("it holds no named arrays")
            return {
                name: array.asnumpy() if array.dtype == _BFLOAT16 else arrays.for_reading(array)
                for name, array in loaded.items()
            }

    # MXNet opens a file only under the meaning of shapes that it was saved with.
    try:
        return load(np_shape=False)
    except mx.MXNetError:
        return load(np_shape=True)


def _read_npz(path: str) -> Arrays:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def to_numpy(name: str, value: Any) -> Array:
    """A bfloat16 array stays as small as it is, until ``widened``."""
    if isinstance(value, mx.gluon.Parameter):
        if not parameters.is_ready(value):
            raise ValueError(f"The source's '{name}' has no values yet. Run its net once first.")
        value = parameters.values(value)
    array = arrays.to_numpy(value)
    if arrays.dtype_name(array.dtype) == "bfloat16":
        return array.view(_BFLOAT16)
    return _checks.numbers(f"The source's '{name}'", array)


def widened(array: Array) -> Array:
    """A bfloat16 is the upper half of a float32."""
    if array.dtype != _BFLOAT16:
        return array
    bits: Array = np.left_shift(array.view(np.uint16), 16, dtype=np.uint32)
    return bits.view(np.float32)
