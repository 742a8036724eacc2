#!/usr/bin/env python3
"""Times the recording of a job with a trace for each rank, and the commands that join those traces.

usage: scripts/benchmarks/jobs.py [ROUNDS [RANKS [COLLECTIVES]]]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from long_runs import peak
from runtime import CUDA, REWARP, ROOT

RANK = r"""
#include "job.h"
__global__ void step(float *values) { values[threadIdx.x] = values[threadIdx.x] / 128 + 1; }
int main(int, char **argv) {
  auto [rank, size, id] = start(atoi(argv[1]));
  ncclComm_t comm;
  OK(ncclCommInitRank(&comm, size, id, rank));
  float *values = upload(std::vector<float>(256, rank));
  for (int round = 0; round < atoi(argv[2]); round++) {
    step<<<1, 256>>>(values);
    OK(ncclAllReduce(values, values, 256, ncclFloat, ncclSum, comm, 0));
  }
  OK(cudaDeviceSynchronize());
  OK(ncclCommDestroy(comm));
}
"""


def build() -> None:
    path = [REWARP, "record", "-o", "path.rwt", "--", "printenv", "LD_LIBRARY_PATH"]
    stand_ins = subprocess.run(path, capture_output=True, text=True, check=True).stdout.strip().split(":")[0]
    Path("rank.cu").write_text(RANK)
    nccl_header = f"-idirafter{CUDA.parents[2]}/pytorch/include"
    headers = ["-I", str(ROOT / "tests/jobs/programs"), "-Xcompiler", nccl_header]
    libraries = ["-L", str(CUDA / "lib"), "-L", stand_ins, "-lnccl"]
    subprocess.run([CUDA / "bin/nvcc", "-w", *headers, "rank.cu", *libraries, "-o", "rank"], check=True)


def measure(ranks: int, collectives: int) -> None:
    Path("id").unlink(missing_ok=True)
    record = [REWARP, "record", "--force", "--device", "soft", "-o", "run.%q{RANK}.rwt", "--"]
    record += ["./rank", str(ranks), str(collectives)]
    started = time.perf_counter()
    recorders = [subprocess.Popen(record, env={**os.environ, "RANK": str(rank)}) for rank in range(ranks)]
    if any(recorder.wait() for recorder in recorders):
        sys.exit("a rank has failed")
    traces = [f"run.{rank}.rwt" for rank in range(ranks)]
    size = sum(Path(trace).stat().st_size for trace in traces)
    print(
        f"{f'record {ranks} ranks':34}{time.perf_counter() - started:10.3g} s {size / 1e6:7.0f} MB of traces"
    )
    peak("check", ["check", *traces])
    peak("timeline", ["timeline", *traces, "--force", "-o", "job.html"])
    peak(
        "timeline, unchecked", ["timeline", *traces, "--no-check", "--no-stacks", "--force", "-o", "job.html"]
    )


def main() -> None:
    given = [int(word) for word in sys.argv[2:]]
    ranks, collectives = given + [64, 100][len(given) :]
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        build()
        for count in [ranks // 8, ranks]:
            measure(count, collectives)


if __name__ == "__main__":
    main()
