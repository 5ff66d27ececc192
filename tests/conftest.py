import mxnet as mx
import numpy as np
import pytest
from hypothesis import settings
from support import GLUON_2

import gluon_init

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    mx.random.seed(1)
    np.random.seed(1)


@pytest.fixture(autouse=True)
def _engine_errors_fail_their_own_test():
    yield
    mx.nd.waitall()


@pytest.fixture(params=["numpy"] if GLUON_2 else ["ndarray", "numpy"])
def array_mode(request):
    """Run the test in each array mode that this MXNet's Gluon has."""
    numpy_mode = request.param == "numpy"
    with mx.util.np_shape(numpy_mode), mx.util.np_array(numpy_mode):
        yield request.param


@pytest.fixture(params=[False, True], ids=["imperative", "hybridized"])
def hybridize(request):
    return request.param


@pytest.fixture
def nlp():
    """Real gluonnlp. Importing it takes the plain aliases, so they are handed back."""
    if GLUON_2:
        pytest.skip("gluonnlp does not import on MXNet 2")
    import gluonnlp

    from gluon_init._initializers.registry import register

    register(gluon_init.HighwayBias)
    register(gluon_init.TruncNorm)
    return gluonnlp


@pytest.fixture
def bert(nlp):
    """BERT's architecture at a size that is quick to run."""
    encoder = nlp.model.BERTEncoder(
        num_layers=3, units=128, hidden_size=512, max_length=32, num_heads=4, dropout=0.1
    )
    return nlp.model.BERTModel(
        encoder, vocab_size=1000, token_type_vocab_size=2, units=128, embed_size=128,
        use_decoder=False,
    )  # fmt: skip


@pytest.fixture
def bert_batch():
    tokens = np.random.default_rng(0).integers(1000, size=(6, 16))
    return mx.nd.array(tokens), mx.nd.zeros((6, 16)), mx.nd.full((6,), 16)
