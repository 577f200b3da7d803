"""The strips in which cuDNN gets a block mask, with PyTorch's CPU attention in its place."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

PEERS = Path(__file__).parents[2] / "bench" / "peers"


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(PEERS)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module("torch_problem"), importlib.import_module("torch_strips")


def workload_of(name):
    command = ["omniattn", "bench", "--list", "--json", "--dtype=f32", name]
    return json.loads(subprocess.check_output(command))["workloads"][0]


def keys_of_checked_strips(strips, problem):
    counts = []

    def attend(q, k, v, bias):
        counts.append(k.shape[2])
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True)

    torch.manual_seed(0)
    qkv = problem.make_inputs()
    whole = attend(*qkv, problem.dense_mask().float())
    torch.testing.assert_close(strips.in_strips(attend, problem, 256)(*qkv), whole)
    return counts[1:]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("1,4,2,600,600,16,window=100", [256, 384, 216]),
        ("2,2,1,300,2048,16,sparse=512,token-major", [1280, 1024]),
        ("1,2,2,600,200,16,causal", [128, 128, 200]),  # the first strip sees nothing
    ],
)
def test_a_strip_gets_only_the_blocks_that_it_sees(peers, name, keys):
    problem = peers[0].make_problem(workload_of(name), None, "cpu")
    assert keys_of_checked_strips(peers[1], problem) == keys


def test_a_strip_gets_the_blocks_of_every_sequence_and_head(peers, tmp_path):
    visible = np.zeros((2, 2, 300, 700), bool)
    visible[0, 0, :, 5] = visible[0, 1, :256, 300] = visible[1, :, 100:, 699] = True
    np.save(tmp_path / "mask.npy", visible)
    workload = workload_of("2,4,2,300,700,16")
    problem = peers[0].make_problem(workload, str(tmp_path / "mask.npy"), "cpu")
    assert keys_of_checked_strips(peers[1], problem) == [316, 188]
