"""A peer's error against f64, weighted as `omniattn bench` weighs its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch_problem import Problem

SAMPLED_HEADS = 4
SAMPLED_ROWS = 10
STRIP_ELEMENTS = 1 << 24


def attend(
    problem: Problem, head: tuple[int, int], rows: Any, qkv: Sequence[Any]
) -> tuple[Any, Any]:
    """Some rows of one head, given as (sequence, query head). Also gives what they see."""
    q, k, v = qkv
    scores = q @ k.T * problem.workload["dim"] ** -0.5
    if problem.score:
        scores = problem.score(scores, *head, rows[:, None], torch.arange(len(k), device=k.device))
    seen = problem.seen(*head, rows)
    sees_any = seen.any(dim=1, keepdim=True)
    weights = scores.masked_fill(~seen & sees_any, -torch.inf).softmax(dim=1) * sees_any
    return weights @ v, seen


def evenly(count: int, samples: int) -> list[int]:
    return sorted({(count - 1) * index // (samples - 1) for index in range(samples)})


def output_error(problem: Problem, qkv: Sequence[Any], out: Any) -> float:
    """Relative L2 over sampled rows. A row that averages n keys counts n times."""
    workload = problem.workload
    group = workload["q_heads"] // workload["kv_heads"]
    rows = torch.tensor(evenly(workload["q_len"], SAMPLED_ROWS), device=out.device)
    wrong = size = 0.0
    for index in evenly(workload["batch"] * workload["q_heads"], SAMPLED_HEADS):
        b, h = divmod(index, workload["q_heads"])
        own = [qkv[0][b, h, rows], qkv[1][b, h // group], qkv[2][b, h // group]]
        want, seen = attend(problem, (b, h), rows, [each.detach().double() for each in own])
        weights = seen.sum(dim=1, keepdim=True).clamp(min=1)
        wrong += float((weights * (out[b, h, rows].detach() - want) ** 2).sum())
        size += float((weights * want**2).sum())
    return float((wrong / size) ** 0.5) if size else float(wrong**0.5)


def rows_error(got: Any, want: Any, usual_squares: Any) -> float:
    """Each row against its own size, or if it cancels against its usual one."""
    wrong = ((got - want) ** 2).sum(dim=-1)
    size = torch.maximum((want**2).sum(dim=-1), usual_squares * want.shape[-1])
    return float(torch.where(wrong == 0, 0, wrong / size).mean().sqrt())


def gradient_errors(
    problem: Problem, qkv: Sequence[Any], dout: Any, gradients: Sequence[Any]
) -> dict[str, float]:
    """Over all of the last sequence's last KV head, and the query heads that read it."""
    workload = problem.workload
    heads = range(workload["q_heads"])[-(workload["q_heads"] // workload["kv_heads"]) :]
    parts = [(-1, slice(heads.start, None)), (-1, -1), (-1, -1)]
    q, k, v = (
        x[part].detach().double().requires_grad_() for x, part in zip(qkv, parts, strict=True)
    )
    usual_q, usual_k = q.new_zeros(q.shape[:2]), k.new_zeros(len(k))
    all_rows = torch.arange(workload["q_len"], device=q.device)
    for member, head in enumerate(heads):
        for rows in all_rows.split(max(1, STRIP_ELEMENTS // len(k))):
            out, seen = attend(
                problem, (workload["batch"] - 1, head), rows, [q[member, rows], k, v]
            )
            out.backward(dout[-1, head, rows].double())
            equal = seen / seen.sum(dim=1, keepdim=True).clamp(min=1)
            usual_q[member, rows] = (equal**2).sum(dim=1).double()
            usual_k += (equal**2).sum(dim=0)
    cases = zip("qkv", gradients, parts, (q, k, v), (usual_q, usual_k, usual_k), strict=True)
    return {
        f"d{x}_error": rows_error(got[part], own.grad, usual) for x, got, part, own, usual in cases
    }
