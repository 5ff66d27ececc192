"""Models from GluonTS, GluonCV and gluonnlp, unchanged. Those of GluonTS return their own loss."""

from dataclasses import replace
from functools import partial
from itertools import islice

import gluonnlp
import gluonts.mx
import numpy as np
from gluoncv.model_zoo import get_cifar_resnet, get_cifar_wide_resnet
from gluonts.dataset.common import ListDataset
from gluonts.mx.util import get_hybrid_forward_input_names

from examples import tasks
from examples.families import Samples
from examples.nets import DIGITS

from .data import TOPICS, WORDS, characters, cross_entropy, labelled_images, model, passages, series

_LAGGED = {"freq": "H", "lags_seq": [1, 2, 24]}


def _windows(estimator, seed, batches):
    """Inputs for the training network, from the estimator's own loader."""
    np.random.seed(seed)
    rows = [{"start": "2020-01-01", "target": values} for values in series(50, 400, seed)]
    data = estimator.create_transformation().apply(ListDataset(rows, "H"))
    loaded = list(islice(estimator.create_training_data_loader(data), batches))
    names = get_hybrid_forward_input_names(type(estimator.create_training_network()))
    return Samples(tuple(np.concatenate([one[n].asnumpy() for one in loaded]) for n in names))


def _own_loss(output):
    """As GluonTS's Trainer does, this takes the first output for the loss."""
    return output[0] if isinstance(output, (list, tuple)) else output


def _forecaster(estimator_type, steps, **options):
    make = partial(estimator_type, prediction_length=6, context_length=18, **options)

    def load():
        return _windows(make(), seed=0, batches=80), _windows(make(), seed=1, batches=16)

    # An estimator may hold layers of its network, so each network gets a new one.
    return model(lambda: make().create_training_network(), load, _own_loss, steps)


def _resnet():
    return get_cifar_resnet(version=1, num_layers=14, classes=DIGITS)


def _wide_resnet():
    return get_cifar_wide_resnet(num_layers=10, width_factor=1, classes=DIGITS)


def _bert():
    encoder = gluonnlp.model.BERTEncoder(
        num_layers=2, units=32, hidden_size=64, max_length=16, num_heads=2, dropout=0.1
    )
    body = gluonnlp.model.BERTModel(
        encoder, WORDS, 2, units=32, embed_size=32, use_decoder=False, use_classifier=False
    )
    return gluonnlp.model.BERTClassifier(body, TOPICS)


def _sentences():
    def with_segments_and_lengths(part):
        (tokens,) = part.inputs
        lengths = np.full(len(tokens), tokens.shape[1])
        return Samples((tokens, np.zeros_like(tokens), lengths), part.targets)

    return tuple(map(with_segments_and_lengths, passages()))


def _language_model(kind, **options):
    return kind("lstm", tasks.text().classes, 32, 32, num_layers=2, tie_weights=True, **options)


def _time_major(kind, **options):
    def next_character_loss(output, targets):
        return cross_entropy(output[0].swapaxes(0, 1), targets)

    family = model(partial(_language_model, kind, **options), characters, next_character_loss, 100)
    return replace(family, arrange=lambda tokens: tokens.T, hybridizes=False)


MODELS = {
    "GluonTS DeepAR": _forecaster(gluonts.mx.DeepAREstimator, 80, **_LAGGED, num_cells=20),
    "GluonTS feed-forward": _forecaster(gluonts.mx.SimpleFeedForwardEstimator, 200),
    "GluonTS N-BEATS": _forecaster(
        gluonts.mx.NBEATSEstimator,
        150,
        freq="H",
        num_stacks=4,
        widths=[32],
        expansion_coefficient_lengths=[8],
    ),
    "GluonTS transformer": _forecaster(
        gluonts.mx.TransformerEstimator,
        100,
        **_LAGGED,
        model_dim=16,
        num_heads=2,
        inner_ff_dim_scale=2,
    ),
    "GluonCV ResNet": model(_resnet, labelled_images, cross_entropy, 70),
    "GluonCV wide ResNet": model(_wide_resnet, labelled_images, cross_entropy, 100),
    "gluonnlp BERT": model(_bert, _sentences, cross_entropy, 80),
    "gluonnlp LSTM": _time_major(gluonnlp.model.StandardRNN, dropout=0.1),
    "gluonnlp AWD-LSTM": _time_major(
        gluonnlp.model.AWDRNN, dropout=0.1, weight_drop=0.1, drop_h=0.1, drop_i=0.1, drop_e=0
    ),
}
