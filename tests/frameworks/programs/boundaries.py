"""Two of PyTorch's own kernels, with a product between them."""

import torch

x = torch.full((2, 2), 3.0, device="cuda")
assert (x @ x).fill_diagonal_(1).tolist() == [[1, 18], [18, 1]]
print("ok")
