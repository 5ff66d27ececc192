"""Models of the digits."""

import numpy as np
from mxnet.gluon import nn

from examples.families import Samples, relu_net
from examples.nets import DIGITS, Net, TransformerLayer, stack

from .data import binary_cross_entropy, cross_entropy, images, labelled_images, model


def _convolution(channels, stride=1):
    return nn.Conv2D(channels, 3, stride, padding=1, activation="relu")


def _pixel_error(output, targets):
    return ((output.flatten() - targets.flatten()) ** 2).mean(axis=1)


def _lenet():
    layers = (_convolution(8), nn.MaxPool2D(), _convolution(16), nn.MaxPool2D())
    return stack(*layers, relu_net(64, 32, DIGITS))


def _vgg():
    layers = [_convolution(8), _convolution(8), nn.MaxPool2D()]
    layers += [_convolution(16), _convolution(16), nn.MaxPool2D()]
    return stack(*layers, nn.Dense(64, activation="relu"), nn.Dropout(0.2), nn.Dense(DIGITS))


def _autoencoder():
    return stack(relu_net(128, 64, 16), relu_net(64, 128, 196), nn.Activation("sigmoid"))


def _reconstructions():
    pixels, _ = images()
    return Samples((pixels,), (pixels,)).split(1000)


def _denoiser():
    widen = nn.Conv2DTranspose(8, 4, strides=2, padding=1, activation="relu")
    return stack(_convolution(8, 2), _convolution(16), widen, nn.Conv2D(1, 3, padding=1))


def _noisy_images():
    pixels, _ = images()
    noisy = pixels + np.random.default_rng(0).normal(0, 0.3, pixels.shape)
    return Samples((noisy,), (pixels,)).split(1000)


class Segmenter(Net):
    def __init__(self):
        super().__init__()
        self.top = _convolution(8)
        up = nn.Conv2DTranspose(8, 2, strides=2)
        self.bottom = stack(nn.MaxPool2D(), _convolution(16), _convolution(16), up)
        self.merge = stack(_convolution(8), nn.Conv2D(1, 1))

    def compute(self, F, x):
        top = self.top(x)
        return self.merge(F.concat(top, self.bottom(top), dim=1))


def _masks():
    return tuple(Samples(part.inputs, (part.targets[0] > 0.5,)) for part in _noisy_images())


class Siamese(Net):
    """Returns the distance between the embeddings of two images."""

    def __init__(self):
        super().__init__()
        self.tower = relu_net(128, 64, 16)

    def compute(self, F, left, right):
        return F.sqrt(F.square(self.tower(left) - self.tower(right)).sum(axis=1) + 1e-6)


def _pairs(count=12000):
    (pixels, classes), rng = images(), np.random.default_rng(0)
    order = classes.argsort(kind="stable")
    left = rng.integers(len(order) - 100, size=count)
    neighbour = left + rng.integers(1, 100, count)
    right = np.where(rng.random(count) < 0.5, neighbour, rng.integers(len(order), size=count))
    left, right = order[left], order[right]
    return Samples((pixels[left], pixels[right]), (classes[left] == classes[right],)).split(2000)


def _contrastive_loss(distance, is_same):
    return is_same * distance**2 + (1 - is_same) * (1 - distance).relu() ** 2


class VisionTransformer(Net):
    def __init__(self, width=32):
        super().__init__()
        self.patches = nn.Conv2D(width, 4, strides=4, padding=1)
        self.positions = nn.Embedding(16, width)
        self.layers = stack(*(TransformerLayer(width, True, "gelu") for _ in range(2)))
        self.norm, self.head = nn.LayerNorm(), nn.Dense(DIGITS)

    def compute(self, F, x):
        x = self.patches(x).reshape((0, 0, -1)).swapaxes(1, 2)
        x = F.broadcast_add(x, self.positions(F.arange(16).reshape((1, -1))))
        for layer in self.layers:
            x = layer(x, F.zeros((1, 1, 1)))
        return self.head(self.norm(x).mean(axis=1))


class ExcitedBlock(Net):
    """A residual block with a squeeze-and-excite gate."""

    def __init__(self, channels=16):
        super().__init__()
        self.body = stack(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
        self.body.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm())
        self.gate = stack(nn.GlobalAvgPool2D(), relu_net(4, channels), nn.Activation("sigmoid"))

    def compute(self, F, x):
        branch = self.body(x)
        return F.relu(x + F.broadcast_mul(branch, self.gate(branch).reshape((0, 0, 1, 1))))


def _se_resnet():
    blocks = (_convolution(16, 2), ExcitedBlock(), ExcitedBlock())
    return stack(*blocks, nn.GlobalAvgPool2D(), nn.Dense(DIGITS))


MODELS = {
    "LeNet": model(_lenet, labelled_images, cross_entropy),
    "small VGG": model(_vgg, labelled_images, cross_entropy, 150),
    "autoencoder": model(_autoencoder, _reconstructions, _pixel_error),
    "convolutional denoiser": model(_denoiser, _noisy_images, _pixel_error, 100),
    "U-Net": model(Segmenter, _masks, binary_cross_entropy, 100),
    "Siamese net": model(Siamese, _pairs, _contrastive_loss),
    "vision transformer": model(VisionTransformer, labelled_images, cross_entropy, 150),
    "SE-ResNet": model(_se_resnet, labelled_images, cross_entropy, 100),
}
