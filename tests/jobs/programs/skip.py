"""Rank 1 leaves out a collective."""

import os
import sys

import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
values = torch.ones(7).cuda()
dist.all_reduce(values)
assert values.tolist() == [2] * 7
os.write(sys.stdout.fileno(), b"ok\n")

if dist.get_rank() == 0:
    dist.all_reduce(values)  # skip
dist.destroy_process_group()
