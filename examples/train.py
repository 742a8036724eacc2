"""Fits a scale to some data, and its loss becomes NaN at step 30. docs/python.md finds out why."""

import torch


def loss_of(scale: torch.Tensor, data: torch.Tensor, step: int) -> torch.Tensor:
    temperature = 1 - step / 30
    error = (data * scale - data).abs()
    weights = error / temperature
    return (weights * error).mean()


data = torch.arange(8.0).flip(0).cuda()
scale = torch.tensor(2.0, device="cuda", requires_grad=True)
for step in range(32):
    loss = loss_of(scale, data, step)
    loss.backward()
    with torch.no_grad():
        assert scale.grad is not None
        scale -= 0.0001 * scale.grad
        scale.grad = None
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.3f}")
