"""Record what PyTorch computes with two published models, for test_published.py.

Run it in a Python that has torch, transformers, matplotlib and Pillow. pytorch.npz was made with
PyTorch 2.13.0 and Transformers 5.27.1. The picture is the US Navy's portrait of Grace Hopper,
which is in the public domain and comes with matplotlib.
"""

from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A ship in port is safe, but that is not what ships are for.", "Go ahead and do it."]


def resnet18(x, state):
    """The architecture in PyTorch's operators, so that the script needs no torchvision."""

    def normed(x, convolution, norm, stride):
        weight = state[f"{convolution}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(state[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(normed(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        branch = normed(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        branch = normed(branch, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = normed(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + branch).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def record():
    picture = np.array(Image.open(get_sample_data("grace_hopper.jpg")).resize((128, 150)))
    image = (picture / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    logits = resnet18(torch.tensor(image).float().permute(2, 0, 1)[None], state)

    text = AutoTokenizer.from_pretrained(MINILM)(SENTENCES, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(MINILM).eval()(**text)
    np.savez_compressed(
        Path(__file__).with_name("pytorch.npz"),
        picture=picture,
        logits=logits,
        tokens=text["input_ids"],
        mask=text["attention_mask"],
        hidden=states.last_hidden_state,
        pooled=states.pooler_output,
    )


if __name__ == "__main__":
    with torch.no_grad():
        record()
