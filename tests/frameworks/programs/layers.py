"""Compares with numpy those of cuDNN's layers that PyTorch does not use. A gradient is compared with a difference."""

import numpy as np
from device import Device, call, create, expect, generator
from numpy.lib.stride_tricks import sliding_window_view

DOUBLE, NCHW = 1, 0
ONE, ZERO = np.ones(()), np.zeros(())
STEP = 1e-6

handle = create("cudnnCreate")


def describe(kind, setter, *arguments):
    descriptor = create(f"cudnnCreate{kind}Descriptor")
    call(f"cudnnSet{setter}Descriptor", descriptor, *arguments)
    return descriptor


def tensor(array):
    return describe("Tensor", "Tensor4d", NCHW, DOUBLE, *array.shape), Device(array.T)


def expect_gradient(found, function, x, dy):
    direction = generator.standard_normal(x.shape)
    difference = (function(x + STEP * direction) - function(x - STEP * direction)) / (2 * STEP)
    np.testing.assert_allclose((found.get().T * direction).sum(), (difference * dy).sum(), rtol=1e-6)


def layer(name, settings, function):
    x = generator.standard_normal((2, 3, 5, 4))
    dy = generator.standard_normal(function(x).shape)
    y, dx = tensor(dy), tensor(x)
    call(f"cudnn{name}Forward", handle, *settings, ONE, *tensor(x), ZERO, *y)
    expect(y[1].get().T, function(x))
    inputs = () if name == "Softmax" else tensor(x)
    call(f"cudnn{name}Backward", handle, *settings, ONE, *y, *tensor(dy), *inputs, ZERO, *dx)
    expect_gradient(dx[1], function, x, dy)


def windows(x, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=padding)
    return sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2]


def convolutions():
    x, w, bias = (generator.standard_normal(it) for it in [(2, 3, 5, 4), (2, 3, 3, 2), (1, 2, 1, 1)])
    filters = describe("Filter", "Filter4d", DOUBLE, NCHW, *w.shape)
    for mode, flip in [(0, -1), (1, 1)]:

        def convolve(x, w=w, flip=flip):
            return np.einsum("nchwij,kcij->nkhw", windows(x, 0), w[..., ::flip, ::flip])

        settings = describe("Convolution", "Convolution2d", 1, 0, 2, 1, 1, 1, mode, DOUBLE), 0, 0, 0
        dy = generator.standard_normal(convolve(x).shape)
        y, dx, dw, db = tensor(dy), tensor(x), Device(w.T), tensor(bias)
        call("cudnnConvolutionForward", handle, ONE, *tensor(x), filters, Device(w.T), *settings, ONE, *y)
        call("cudnnAddTensor", handle, ONE, *tensor(bias), ONE, *y)
        expect(y[1].get().T, convolve(x) + dy + bias)
        relu = describe("Activation", "Activation", 1, 0, 0.0)
        extras = ONE, *tensor(dy), *tensor(bias), relu
        call("cudnnConvolutionBiasActivationForward", handle, ONE, *tensor(x), filters, dw, *settings, *extras, *y)
        expect(y[1].get().T, (convolve(x) + dy + bias).clip(0))
        call("cudnnConvolutionBackwardData", handle, ONE, filters, dw, *tensor(dy), *settings, ZERO, *dx)
        expect_gradient(dx[1], convolve, x, dy)
        call("cudnnConvolutionBackwardFilter", handle, ONE, *tensor(x), *tensor(dy), *settings, ZERO, filters, dw)
        expect_gradient(dw, lambda w, convolve=convolve: convolve(x, w), w, dy)
        call("cudnnConvolutionBackwardBias", handle, ONE, *tensor(dy), ZERO, *db)
        expect(db[1].get().T, dy.sum((0, 2, 3), keepdims=True))


ACTIVATIONS = {
    0: lambda x: 1 / (1 + np.exp(-x)),
    1: lambda x: x.clip(0),
    2: np.tanh,
    3: lambda x: x.clip(0, 0.5),
    4: lambda x: np.where(x < 0, 0.5 * np.expm1(x), x),
    6: lambda x: x / (1 + np.exp(-x)),
}
POOLS = {
    0: lambda x: windows(x, -np.inf).max((4, 5)),
    1: lambda x: windows(x, 0).mean((4, 5)),
    2: lambda x: np.nanmean(windows(x, np.nan), (4, 5)),
}
for mode, function in ACTIVATIONS.items():
    layer("Activation", [describe("Activation", "Activation", mode, 0, 0.5)], function)
for mode, function in POOLS.items():
    layer("Pooling", [describe("Pooling", "Pooling2d", mode, 0, 3, 2, 1, 0, 2, 1)], function)
layer("Softmax", [1, 1], lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))
layer("Softmax", [2, 0], lambda x: x - np.log(np.exp(x).sum((1, 2, 3), keepdims=True)))
convolutions()
print("ok")
