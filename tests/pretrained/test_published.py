"""Published weights give what they give in PyTorch. record_pytorch.py recorded that."""

from pathlib import Path

import numpy as np
import pytest
from mxnet.gluon.model_zoo import vision
from support import array

from examples.published import to_timm, to_transformers
from gluon_init import Pretrained, initialize

pytestmark = pytest.mark.slow
PYTORCH = Path(__file__).with_name("pytorch.npz")


def downloaded(model):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, "model.safetensors")


def test_timms_resnet18_in_the_model_zoos():
    pytorch, net = dict(np.load(PYTORCH)), vision.resnet18_v1()
    net.initialize(Pretrained(downloaded("timm/resnet18.a1_in1k"), rename=to_timm))
    image = (pytorch["picture"] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    logits = net(array(image.transpose(2, 0, 1)[None])).asnumpy()
    np.testing.assert_allclose(logits, pytorch["logits"], atol=1e-3, rtol=0)


def test_minilm_in_gluonnlps_bert(nlp):
    encoder = nlp.model.BERTEncoder(
        num_layers=6, units=384, hidden_size=1536, max_length=512, num_heads=12
    )
    net = nlp.model.BERTModel(
        encoder, 30522, 2, units=384, embed_size=384, use_decoder=False, use_classifier=False
    )
    source = downloaded("sentence-transformers/all-MiniLM-L6-v2")
    done = initialize(net, Pretrained(source, rename=to_transformers))
    assert done.unused == ("embeddings.position_ids",)

    pytorch = dict(np.load(PYTORCH))
    tokens, is_text = array(pytorch["tokens"]), pytorch["mask"] == 1
    hidden, pooled = net(tokens, 0 * tokens, array(is_text.sum(axis=1)))
    np.testing.assert_allclose(hidden.asnumpy()[is_text], pytorch["hidden"][is_text], atol=1e-4)
    np.testing.assert_allclose(pooled.asnumpy(), pytorch["pooled"], atol=1e-4)
