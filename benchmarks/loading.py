"""The time and the peak memory of ``Pretrained`` on a net with the shapes of BERT-base.

Each run is a new process, and reads a file that the system has cached. Times are CPU seconds, the
median of three. Extra memory is the peak, less that of filling the same net with ones.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon import nn
from safetensors.numpy import save_file

from gluon_init import Pretrained, initialize, plan

from .harness import print_table

ROUNDS = 3
RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes
STARTS = {
    "ones": lambda net, _: initialize(net, rules={"*weight": 1}),
    "`load_parameters`": lambda net, path: net.load_parameters(path, cast_dtype=True),
    "`Pretrained`": lambda net, path: net.initialize(Pretrained(path)),
}
RUNS = [
    ("`load_parameters`", "float32.params"),
    *(("`Pretrained`", f"float32.{kind}") for kind in ("params", "safetensors", "npz")),
    ("`load_parameters`", "float16.params"),
    *(("`Pretrained`", f"float16.{kind}") for kind in ("params", "safetensors")),
    ("ones", ""),
]


def bert_sized():
    net = nn.HybridSequential()
    net.add(nn.Embedding(30522, 768), nn.Embedding(512, 768))
    for _ in range(12):
        net.add(*(nn.Dense(768, in_units=768) for _ in range(4)), nn.LayerNorm(in_channels=768))
        net.add(nn.Dense(3072, in_units=768), nn.Dense(768, in_units=3072))
        net.add(nn.LayerNorm(in_channels=768))
    return net


def write_files(folder):
    rng = np.random.default_rng(0)
    weights = {entry.name: rng.random(entry.shape, np.float32) for entry in plan(bert_sized())}
    for dtype in ("float32", "float16"):
        values = {name: found.astype(dtype, copy=False) for name, found in weights.items()}
        arrays = {name: mx.nd.array(found, dtype=dtype) for name, found in values.items()}
        mx.nd.save(str(folder / f"{dtype}.params"), arrays)
        save_file(values, folder / f"{dtype}.safetensors")
    np.savez(folder / "float32.npz", **weights)


def measure(start, path):
    net = bert_sized()
    began = time.process_time()
    STARTS[start](net, path)
    mx.nd.waitall()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
    return time.process_time() - began, peak


def in_new_process(job):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job).result()


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_new_process(partial(write_files, folder))
        size = (folder / "float32.params").stat().st_size
        jobs = [partial(measure, start, str(folder / file)) for start, file in RUNS]
        rounds = [[*map(in_new_process, jobs)] for _ in range(ROUNDS)]
    medians = [[*map(statistics.median, zip(*results))] for results in zip(*rounds)]
    rows = [
        (start, file, seconds, seconds / medians[0][0], (peak - medians[-1][1]) / size)
        for (start, file), (seconds, peak) in zip(RUNS[:-1], medians)
    ]
    weights = f"Extra memory, times the {size / 2**20:.0f} MiB of weights"
    print_table(("Call", "File", "CPU seconds", "Times the first", weights), rows)
