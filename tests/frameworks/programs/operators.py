"""Compares PyTorch's operators that use NVIDIA's libraries, and their gradients, with its own on the CPU."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves


def results(function: Callable[..., Any], inputs: list[Tensor]) -> list[Tensor]:
    outputs = [it for it in tree_leaves(function(*inputs)) if isinstance(it, Tensor)]
    sources = [it for it in inputs if it.requires_grad]
    if isinstance(function, nn.Module):
        sources += function.parameters()
    differentiable = [it for it in outputs if it.requires_grad]
    if differentiable:
        generator = torch.Generator().manual_seed(1)
        weights = [
            torch.randn(it.shape, generator=generator).to(it.device, it.dtype) for it in differentiable
        ]
        outputs += torch.autograd.grad(differentiable, sources, weights)
    if isinstance(function, nn.Module):
        outputs += function.buffers()
    return [it.detach().cpu() for it in outputs]


def same(function: Callable[..., Any], *inputs: Tensor, tolerance: float = 1e-4) -> None:
    on_device = copy.deepcopy(function).cuda() if isinstance(function, nn.Module) else function
    found = results(on_device, [it.detach().cuda().requires_grad_(it.requires_grad) for it in inputs])
    torch.testing.assert_close(found, results(function, list(inputs)), rtol=tolerance, atol=tolerance)


def random(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def products() -> None:
    for dtype in [torch.float32, torch.float64, torch.complex64]:
        same(torch.bmm, random(2, 3, 4, dtype=dtype), random(2, 4, 5, dtype=dtype))
        same(torch.mv, random(3, 4, dtype=dtype), random(4, dtype=dtype))
    same(torch.dot, random(7), random(7))
    for dtype in [torch.float16, torch.bfloat16]:
        same(nn.Linear(8, 16, dtype=dtype), random(4, 8, dtype=dtype), tolerance=3e-2)
    same(torch._int_mm, torch.randint(-99, 99, (24, 8)).char(), torch.randint(-99, 99, (8, 8)).char())


def convolutions() -> None:
    same(nn.Conv1d(2, 3, 3, stride=2, padding=2, dilation=2), random(2, 2, 9))
    same(nn.Conv3d(2, 2, (1, 2, 3), padding=(0, 1, 1)), random(1, 2, 3, 4, 5))
    same(nn.ConvTranspose2d(4, 2, 3, stride=2, output_padding=1, groups=2), random(2, 4, 3, 3))
    same(
        nn.Conv2d(2, 4, (3, 2), dtype=torch.float64),
        random(2, 2, 5, 4, dtype=torch.float64).to(memory_format=torch.channels_last),
    )
    same(nn.BatchNorm1d(3), random(4, 3, 5))
    same(nn.BatchNorm2d(3).eval(), random(2, 3, 2, 2))
    same(lambda x, grid: F.grid_sample(x, grid, align_corners=True), random(2, 2, 4, 5), random(2, 3, 3, 2))
    same(affine_grid, random(2, 2, 3))


def affine_grid(maps: Tensor) -> Tensor:
    if maps.is_cuda:
        return torch.cudnn_affine_grid_generator(maps, 2, 1, 3, 4)
    return F.affine_grid(maps, [2, 1, 3, 4], align_corners=True)


class Packed(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, state = self.network(nn.utils.rnn.pack_padded_sequence(x, torch.tensor([4, 3, 1])))
        return y.data, state


def recurrent() -> None:
    same(nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2, batch_first=True), random(2, 3, 3))
    same(Packed(nn.GRU(3, 4, 2, bidirectional=True)), random(4, 3, 3))
    same(nn.RNN(3, 4, nonlinearity="relu", bias=False), random(3, 2, 3), random(1, 2, 4))

    targets = torch.tensor([1, 2, 2, 3, 1], dtype=torch.int32)

    same(lambda x: F.ctc_loss(x.log_softmax(2), targets, [6, 6], [3, 2]), random(6, 2, 4))


def transforms() -> None:
    same(torch.fft.fft, random(3, 12, dtype=torch.complex64))
    same(torch.fft.rfft2, random(2, 4, 7))
    same(lambda x: torch.fft.irfft(torch.fft.rfft(x, dim=0) * 2, n=6, dim=0), random(6, 3))


def compiled_at_run_time() -> None:
    same(torch.erfinv, torch.rand(5) - 0.5)
    same(torch.abs, random(5, dtype=torch.complex64).detach())


def graphs() -> None:
    layer = nn.Sequential(nn.Conv1d(2, 2, 3), nn.Linear(4, 3))
    on_device = copy.deepcopy(layer).cuda()
    x = torch.zeros(1, 2, 6, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        on_device(x)
        with torch.cuda.graph(graph):
            y = on_device(x)
        for _ in range(2):
            fresh = torch.randn(1, 2, 6)
            x.copy_(fresh)
            graph.replay()
            torch.testing.assert_close(y.cpu(), layer(fresh))


def attention() -> None:
    for dtype, tolerance in [(torch.float32, 1e-4), (torch.float16, 2e-2)]:
        inputs = [random(1, 2, 5, 8, dtype=dtype) for _ in range(3)]
        same(lambda *it: F.scaled_dot_product_attention(*it, is_causal=True), *inputs, tolerance=tolerance)


def linear_algebra() -> None:
    a, batch = torch.randn(4, 4), torch.randn(2, 4, 4)
    positive = a @ a.T + torch.eye(4)
    same(torch.linalg.solve, a, batch[0])
    same(torch.linalg.inv, batch)
    same(torch.linalg.cholesky, positive)
    same(lambda it: torch.mm(*torch.linalg.qr(it)), a)
    same(torch.linalg.svdvals, batch)
    same(torch.linalg.eigvalsh, positive)
    same(lambda it: torch.view_as_real(torch.linalg.eigvals(it)).abs().sum(0), a)
    same(lambda *it: torch.linalg.lstsq(*it).solution, torch.randn(6, 3), torch.randn(6, 2))
    same(torch.linalg.ldl_factor, positive - 3 * torch.eye(4))


def sparse() -> None:
    a, b = torch.randn(2, 4, 4).relu()
    same(lambda a, b: a.to_sparse_csr() @ b, a, b)
    same(lambda a, b: (a.to_sparse_csr() @ b.to_sparse_csr()).to_dense(), a, b)
    same(lambda a, b: (a.to_sparse_csr() + b.to_sparse_csr()).to_dense(), a, b)
    for columns in [1, 4]:
        upper = a.triu() + torch.eye(4)
        # On the CPU, PyTorch ignores the stride of a single column.
        sides = b[:, :columns].contiguous()
        same(lambda a, b: torch.triangular_solve(b, a.to_sparse_bsr(2)).solution, upper, sides)


def optimizers() -> None:
    def steps(weights: Tensor, **options: bool) -> Tensor:
        weights = weights.clone().requires_grad_()
        optimizer = torch.optim.AdamW([weights], lr=0.1, **options)
        for _ in range(2):
            (weights * weights).sum().backward()
            nn.utils.clip_grad_norm_([weights], 1.0)
            optimizer.step()
        return weights.detach()

    same(lambda it: steps(it, foreach=True), torch.randn(5))
    same(lambda it: steps(it, fused=True), torch.randn(5))


def dropout() -> None:
    kept = F.dropout(torch.ones(1000, device="cuda"), 0.25).cpu()
    torch.testing.assert_close(kept.unique(), torch.tensor([0, 4 / 3]))
    assert 700 < kept.count_nonzero() < 800


def mixed_precision() -> None:
    """With a loader that has a worker and pins its batches."""
    data = torch.utils.data.TensorDataset(torch.randn(8, 2, 10))
    model = nn.Sequential(nn.Conv1d(2, 2, 3), nn.Linear(8, 8))
    on_device = copy.deepcopy(model).cuda()
    optimizers = [torch.optim.SGD(it.parameters(), 0.1) for it in (model, on_device)]
    scaler = torch.amp.GradScaler(init_scale=256)
    for (x,) in torch.utils.data.DataLoader(data, 4, num_workers=1, pin_memory=True):
        assert x.is_pinned()
        for optimizer in optimizers:
            optimizer.zero_grad()
        with torch.autocast("cuda"):
            y = on_device(x.cuda(non_blocking=True))
        assert y.dtype == torch.float16
        scaler.scale(y.float().square().mean()).backward()
        scaler.step(optimizers[1])
        scaler.update()
        model(x).square().mean().backward()
        optimizers[0].step()
    found = [it.cpu() for it in on_device.parameters()]
    torch.testing.assert_close(found, list(model.parameters()), rtol=1e-2, atol=1e-3)


torch.manual_seed(0)
for name in sys.argv[1:]:
    globals()[name]()
print("ok")
