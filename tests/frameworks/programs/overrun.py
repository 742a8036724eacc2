"""Triton kernels that run past the end of a tensor, and that use a freed one. Also mistakes and idioms of ATen's."""

import torch
import triton
import triton.language as tl


@triton.jit
def fill(target, BLOCK: tl.constexpr):
    tl.store(target + tl.arange(0, BLOCK), 1.0)  # BUG out-of-bounds


@triton.jit
def clear(address):
    tl.store(address.to(tl.pointer_type(tl.float32)), 0.0)  # BUG use-after-free


fill[(1,)](torch.empty(128, device="cuda"), 128)
unwritten = torch.empty(128, device="cuda")  # It is where the last one was.
unwritten.dot(unwritten)  # BUG uninitialized
fill[(1,)](torch.empty(100, device="cuda"), 128)
clear[(1,)](torch.empty(100, device="cuda").data_ptr())
torch.cuda.synchronize()

# None of these is a finding.
x = torch.tensor([0.0, -1.0, 4.0], device="cuda", requires_grad=True)
torch.where(x > 0, x.detach().log(), 0).cpu()
torch.linalg.vector_norm(x[:1]).backward()
x[torch.tensor([2, 2, 1], device="cuda")].sum().backward()
torch.nn.EmbeddingBag(9, 2).cuda()(torch.tensor([[1, 1, 2]], device="cuda")).sum().backward()

# The NaN is discarded, but it has decided a choice too.
roots = x.sqrt()  # BUG nan
torch.where(x > 0, roots, 1).sum().item()
torch.where(roots > 1, x, 1).sum().item()
