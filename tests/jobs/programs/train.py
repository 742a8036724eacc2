"""Each rank's gradients under DDP and FSDP must be those of one process on the CPU."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

BATCH = 4

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank = dist.get_rank()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 3))
inputs = torch.randn(dist.get_world_size() * BATCH, 6)
replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(model).cuda())
sharded = fully_shard(copy.deepcopy(model).cuda())

model(inputs).square().mean().backward()
for parallel in (replicated, sharded):
    parallel(inputs[rank * BATCH :][:BATCH].cuda()).square().mean().backward()
for wanted, whole, shard in zip(
    model.parameters(), replicated.parameters(), sharded.parameters(), strict=True
):
    torch.testing.assert_close(whole.grad.cpu(), wanted.grad)
    torch.testing.assert_close(shard.grad.full_tensor().cpu(), wanted.grad)
os.write(sys.stdout.fileno(), b"ok\n")
dist.destroy_process_group()
