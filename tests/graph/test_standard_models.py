"""Models that others wrote: every weight is read, and their own start raises no alarm."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon.model_zoo import vision
from support import all_values, changed, normal, only_mxnet_1

from gluon_init import TruncNorm, VarianceScaling, auto_initialize, calibrate, diagnose
from gluon_init._trace.run import TracedRun

TOKENS = np.random.default_rng(0).integers(50, size=(7, 6))


def assert_read_and_sound(report):
    assert (report.unexamined, report.unknown_operators, report.problems) == ([], [], [])


# One of each family; benchmarks/zoo.py runs them all.
@pytest.mark.parametrize(
    ("name", "size", "depth"),
    [
        ("alexnet", 63, 8),
        ("vgg11_bn", 32, 11),
        ("resnet18_v1", 64, 18),
        ("resnet50_v2", 64, 50),
        ("squeezenet1.1", 224, 18),
        ("mobilenet0.25", 64, 28),
        ("mobilenetv2_0.25", 64, 54),
        ("densenet121", 224, 121),
        ("inceptionv3", 299, 48),
    ],
)
@pytest.mark.slow
def test_the_zoo(name, size, depth):
    net = vision.get_model(name)
    net.initialize(VarianceScaling(2))
    report = diagnose(net, normal(2 if size > 200 else 8, 3, size, size))
    assert_read_and_sound(report)
    assert report.depth == depth


def test_bert(bert, bert_batch, hybridize):
    bert.initialize(TruncNorm(stdev=0.02))
    bert.hybridize(hybridize)
    tokens, types, lengths = (part.asnumpy().astype(int) for part in bert_batch)
    assert_read_and_sound(diagnose(bert, tokens, types, valid_length=lengths))


def test_calibrate_reaches_berts_attention(bert, bert_batch):
    bert.initialize(TruncNorm(stdev=0.02))
    bert(*bert_batch)
    before = all_values(bert)
    records = calibrate(bert, *bert_batch[:2], valid_length=bert_batch[2])
    assert not any(record.note for record in records)
    assert max(record.factor for record in records) < 40
    parts = ("proj_query", "proj_key", "proj_value")
    assert sum(name.split(".")[-2] in parts for name in changed(bert, before)) == 9


def test_auto_initialize_understands_bert(bert, bert_batch):
    entries = auto_initialize(bert, *bert_batch, seed=0)
    assert not any("not understood" in entry.note for entry in entries)
    assert sum("ends one of many" in entry.reason for entry in entries) == 6
    assert diagnose(bert, *bert_batch).ok


def test_awd_lstm_under_weight_drop(nlp):
    net = nlp.model.train.AWDRNN("lstm", 50, 40, 60, 3, False, 0.2, 0.5, 0.2, 0.65, 0.1)
    net.initialize(mx.init.Xavier())
    assert_read_and_sound(diagnose(net, TOKENS))
    before = all_values(net)
    assert [record.note for record in calibrate(net, TOKENS)] == [""]
    assert changed(net, before) == {"decoder.0.weight"}


def test_a_dropped_weight_is_rescaled(nlp):
    layer = mx.gluon.nn.Dense(200, in_units=20)
    nlp.model.utils.apply_weight_drop(layer, "weight", 0.5)
    layer.initialize()
    calibrate(layer, normal(64, 20))
    assert diagnose(layer, normal(64, 20)).layers[0].signal_variance == pytest.approx(1, rel=0.15)


@pytest.mark.slow
def test_elmo(nlp):
    sizes = {"output_size": 16, "input_size": 16, "hidden_size": 32, "proj_size": 16}
    net = nlp.model.ELMoBiLM(
        rnn_type="lstmpc", filters=[[1, 8], [2, 8]], char_embed_size=4, char_vocab_size=50,
        num_highway=2, conv_layer_activation="relu", max_chars_per_token=6, num_layers=2,
        cell_clip=3, proj_clip=3, **sizes,
    )  # fmt: skip
    net.initialize(mx.init.Xavier())
    characters = np.random.randint(50, size=(8, 5, 6))
    batch = characters, net.begin_state(mx.nd.zeros, batch_size=8), np.ones((8, 5))
    report = diagnose(net, *batch)
    assert_read_and_sound(report)
    assert [record.kind for record in report.layers].count("LSTMPCellWithClip") == 4
    auto_initialize(net, *batch, force_reinit=True)
    assert diagnose(net, *batch).ok


@pytest.mark.slow
def test_a_translator_with_shared_tables(nlp):
    sizes = {"units": 16, "hidden_size": 32, "num_layers": 2, "num_heads": 2}
    parts = nlp.model.transformer.get_transformer_encoder_decoder(**sizes)
    words = nlp.Vocab(nlp.data.count_tokens(map(str, range(50))))
    net = nlp.model.translation.NMTModel(
        words, words, *parts, embed_size=16, tie_weights=True, share_embed=True
    )
    batch = TOKENS, TOKENS[:, 1:], None, None
    entries = auto_initialize(net, *batch, seed=0)
    assert sum("ends one of many" in entry.reason for entry in entries) == 10
    assert_read_and_sound(diagnose(net, *batch))


def test_fixed_positions_do_not_make_a_transformer_look_pretrained(nlp):
    encoder = nlp.model.TransformerEncoder(num_layers=3, units=16, hidden_size=32, num_heads=2)
    entries = auto_initialize(encoder, normal(8, 5, 16))
    assert sum("ends one of many" in entry.reason for entry in entries) == 6


_HOURLY = {"freq": "H", "prediction_length": 6, "context_length": 12}
_LAGS = {"lags_seq": [1, 2, 24]}
_SKIPS = {"num_series": 3, "skip_size": 2, "ar_window": 3, "channels": 4, "kernel_size": 3}
# GluonTS's estimators, with their settings and the number of residual sums that they have.
FORECASTERS = {
    "DeepAR": ({**_HOURLY, **_LAGS, "num_cells": 8, "num_layers": 1}, 0),
    "SimpleFeedForward": ({"prediction_length": 6}, 0),
    "Transformer": ({**_HOURLY, **_LAGS, "model_dim": 16, "num_heads": 2}, 5),
    "WaveNet": ({"freq": "H", "prediction_length": 6, "num_bins": 32, "dilation_depth": 3}, 2),
    "TemporalFusionTransformer": ({**_HOURLY, "hidden_dim": 8, "num_heads": 2}, None),
    "NBEATS": ({**_HOURLY, "num_stacks": 4, "widths": [32]}, 3),
    "MQCNN": (_HOURLY, 0),
    "LSTNet": ({"prediction_length": 6, "context_length": 12, **_SKIPS}, 0),
}


@only_mxnet_1
@pytest.mark.slow
@pytest.mark.parametrize("name", FORECASTERS)
def test_a_forecaster_that_returns_its_own_loss(name):
    import gluonts.mx
    from gluonts.dataset.common import ListDataset
    from gluonts.mx.util import get_hybrid_forward_input_names

    settings, residual_sums = FORECASTERS[name]
    estimator = getattr(gluonts.mx, f"{name}Estimator")(**settings, batch_size=23)
    series = np.random.normal(1, 1, (30, 3, 200) if name == "LSTNet" else (30, 200))
    rows = [{"start": "2020-01-01", "target": target} for target in series]
    data = estimator.create_transformation().apply(ListDataset(rows, "H", series.ndim == 2))
    loaded = next(iter(estimator.create_training_data_loader(data)))
    net = estimator.create_training_network()
    batch = tuple(loaded[key] for key in get_hybrid_forward_input_names(type(net)))

    auto_initialize(net, *batch, seed=0)
    model = TracedRun(net, batch, {}, True).study(lambda model: model)
    located = (model.samples.get(layer.pre_activation) for layer in model.layers)
    assert {span.size for span in located if span} == {23}
    assert residual_sums in (None, sum(branch.is_residual for branch in model.branches))
    assert_read_and_sound(diagnose(net, *batch))


@only_mxnet_1
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "train_mode"),
    [
        ("ssd_300_mobilenet0.25_voc", 300, False),
        ("ssd_300_mobilenet0.25_voc", 300, True),
        ("yolo3_mobilenet1.0_voc", 64, False),
        ("center_net_resnet18_v1b_voc", 128, False),
        ("simple_pose_resnet18_v1b", 64, True),
        ("mobilenetv3_small", 64, True),
        ("resnest14", 64, True),
    ],
)
def test_gluoncv(name, size, train_mode):
    from gluoncv.model_zoo import get_model

    has_base = "_voc" in name or "pose" in name
    net = get_model(name, **({"pretrained_base": False} if has_base else {}))
    batch = normal(2 if size > 200 else 8, 3, size, size)
    auto_initialize(net, batch, train_mode=train_mode, force_reinit=True, seed=0)
    report = diagnose(net, batch, train_mode=train_mode)
    assert (report.unknown_operators, report.problems) == ([], [])
