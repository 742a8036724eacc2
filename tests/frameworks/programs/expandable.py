"""Uses PyTorch's allocator with expandable segments, which maps device memory itself, 20 MiB at a time."""

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch

WORDS = 12 << 20
STEP = 1 << 20

assert torch.cuda._device_count_nvml() == 1
for _ in range(2):
    spanning = torch.empty(WORDS, dtype=torch.int32, device="cuda")
    spanning[::STEP] = torch.arange(WORDS // STEP, dtype=torch.int32).cuda()
    assert spanning[::STEP].cpu().tolist() == list(range(WORDS // STEP))
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    del spanning
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0

try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    print("ok")
