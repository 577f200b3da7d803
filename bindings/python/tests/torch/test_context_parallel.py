import os
import subprocess
import sys

import dense
import torch


def test_two_ranks_give_what_one_does(vulkan, tmp_path, request):
    example = request.config.rootpath / "examples/context_parallel.py"
    command = [sys.executable, example, "--tokens=96", f"--save={tmp_path}/rank"]
    command.append(f"--init-method={(tmp_path / 'store').as_uri()}")
    loopback = {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    ranks = [subprocess.Popen(command, env=os.environ | loopback | {"RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    torch.manual_seed(0)  # as in the example
    *inputs, dout = (dense.leaf(1, heads, 96, 32) for heads in (4, 2, 2, 4))
    out = dense.attention(*inputs, None, lambda b, h, q, kv: q >= kv)[0]
    expected = [out, *torch.autograd.grad(out, inputs, dout.double())]
    stretches = [torch.load(tmp_path / f"rank{rank}.pt") for rank in "01"]
    for *parts, whole in zip(*stretches, expected, strict=True):
        dense.assert_close(torch.cat(parts, 2), whole)
