"""Trains small models on the device and on the CPU, with PyTorch's default settings, and compares the losses."""

import copy
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn

STEPS = 2
CLASSES = 5


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False), nn.BatchNorm2d(4))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, CLASSES))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        return self.head(torch.relu(x + self.block(x)))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(11, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True, activation="gelu")
        self.head = nn.Linear(16, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layer(self.embedding(tokens)).mean(1))


def losses(model: nn.Module, inputs: Tensor, labels: Tensor) -> list[float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    found = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def compare(model: nn.Module, inputs: Tensor, prepare: Callable[[nn.Module], nn.Module] = lambda it: it) -> None:
    labels = torch.randint(CLASSES, inputs.shape[:1])
    found = losses(prepare(copy.deepcopy(model).cuda()), inputs.cuda(), labels.cuda())
    expected = losses(model, inputs, labels)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)
    assert found[-1] < found[0]


def convolutional() -> None:
    compare(Residual(), torch.randn(4, 3, 8, 8))


def transformer() -> None:
    compare(Transformer(), torch.randint(11, (3, 6)))


def compiled() -> None:
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, CLASSES))
    compare(model, torch.randn(4, 8), torch.compile)


torch.manual_seed(0)
for name in sys.argv[1:]:
    globals()[name]()
print("ok")
