"""Models of text and of time series."""

import numpy as np
from mxnet.gluon import nn, rnn

from examples import nets, tasks
from examples.families import Samples, squared_error
from examples.nets import Net, stack

from .data import TOPICS, WORDS, characters, cross_entropy, model, passages, series


class Pooled(Net):
    """Embeds the words, encodes them, and classifies their mean."""

    def __init__(self, *encoder):
        super().__init__()
        self.encoder, self.head = stack(nn.Embedding(WORDS, 32), *encoder), nn.Dense(TOPICS)

    def compute(self, F, tokens):
        return self.head(self.encoder(tokens).mean(axis=1))


class TextCNN(Net):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 32)
        self.filters = stack(*(nn.Conv1D(16, size, activation="relu") for size in (2, 3, 4)))
        self.head = stack(nn.Dropout(0.5), nn.Dense(TOPICS))

    def compute(self, F, tokens):
        x = self.embedding(tokens).swapaxes(1, 2)
        return self.head(F.concat(*(layer(x).max(axis=2) for layer in self.filters), dim=1))


class Forecaster(Net):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = rnn.LSTM(32, layout="NTC"), nn.Dense(6)

    def compute(self, F, past):
        states = self.lstm(past.expand_dims(2))
        return self.head(F.slice_axis(states, axis=1, begin=-1, end=None))


class TemporalConvolutions(Net):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv1D(16, 1)
        self.layers = stack(
            *(nn.Conv1D(16, 3, padding=gap, dilation=gap, activation="relu") for gap in (1, 2, 4))
        )
        self.head = nn.Dense(6)

    def compute(self, F, past):
        x = self.first(past.expand_dims(1))
        for layer in self.layers:
            x = x + layer(x)
        return self.head(x)


def _windows():
    values = np.log(series(5000, 36, seed=0))
    values = (values - values.mean()) / values.std()
    return Samples((values[:, :30],), (values[:, 30:],)).split(1000)


def _gru_language_model():
    return nets.recurrent_language_model("gru", tasks.text().classes)


def _transformer_language_model():
    return nets.Transformer(2, tasks.text().classes, pre_norm=True, tied=True)


def _bidirectional_lstm():
    return Pooled(rnn.LSTM(16, layout="NTC", bidirectional=True))


MODELS = {
    "GRU language model": model(_gru_language_model, characters, cross_entropy, 150),
    "tied transformer": model(_transformer_language_model, characters, cross_entropy, 120),
    "text CNN": model(TextCNN, passages, cross_entropy, 100),
    "bidirectional LSTM": model(_bidirectional_lstm, passages, cross_entropy, 80),
    "LSTM forecaster": model(Forecaster, _windows, squared_error, 150),
    "temporal convolutions": model(TemporalConvolutions, _windows, squared_error, 150),
}
