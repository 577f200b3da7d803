import dense
import pytest
import torch
from dense import assert_close, assert_same_function, broadly, inputs, leaf, on
from test_tracing import SCORES, VECTOR_SCORES, StraightThrough
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention import flex_attention as pytorch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import omniattn
from omniattn.torch import TraceError, _mask_cache, create_block_mask, flex_attention
from omniattn.torch import scaled_dot_product_attention as sdpa

Q_LEN, KV_LEN = 21, 37


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # Inductor would otherwise spend half a minute on C++ programs that probe the processor.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield


class Watch(TorchDispatchMode):
    """Notes each operator that runs, with its arguments."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls[operator.name()] = (operator, args)
        return operator(*args, **(kwargs or {}))


class Layer(torch.nn.Module):
    def __init__(self, place, build=create_block_mask):
        super().__init__()
        self.table, self.gain = torch.nn.Parameter(torch.randn(4, 64)), 0.5
        self.ids = torch.arange(KV_LEN) // 9
        self.mask = build(self.mask_mod, None, None, Q_LEN, KV_LEN, place)

    @property
    def mask_mod(self):
        return lambda b, h, q, kv: ~(self.ids[q] != self.ids[kv]) | (kv < 3)

    def score_mod(self, score, b, h, q, kv):
        return score * self.gain + self.table[h, q - kv]

    def forward(self, q, k, v):
        return sdpa(flex_attention(q, k, v, self.score_mod, self.mask), k, v, is_causal=True)

    def expected(self, q, k, v):
        first = dense.attention(q, k, v, self.score_mod, self.mask_mod)[0]
        return dense.attention(first, k, v, None, lambda b, h, q, kv: q >= kv)[0]


@broadly
@pytest.mark.parametrize("backend", [None, "eager", "aot_eager", "inductor"])
def test_every_backend_runs_the_kernels_and_no_matrix_product(place, backend):
    layer, operands = Layer(place), inputs()
    function = torch.compile(layer, backend=backend, fullgraph=True) if backend else layer
    leaves = (*operands, layer.table)
    for _ in range(2):
        assert_same_function(function(*operands), layer.expected(*operands), leaves)
        layer.ids //= 2
        layer.table.data.neg_()

    dout = torch.ones_like(operands[0])
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        torch.autograd.grad(function(*operands), leaves, dout)
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    assert [2, 4, Q_LEN, 16] in shapes
    assert not [shape for shape in shapes if shape[-2:] == [Q_LEN, KV_LEN]]


def test_graphs_hold_the_operators_and_nothing_of_the_functions(place):
    targets = []

    def note(graph, _inputs):
        calls = [node.target for node in graph.graph.nodes if node.op == "call_function"]
        targets.append([str(target) for target in calls if "getitem" not in str(target)])
        return graph

    layer = torch.compile(Layer(place), backend=aot_autograd(fw_compiler=note), fullgraph=True)
    layer(*inputs()).sum().backward()
    assert [[name for name in graph if "detach" not in name] for graph in targets] == [
        ["omniattn.block_attention.default", "omniattn.attention.default"],
        [
            "omniattn.attention_backward.default",
            "omniattn.block_attention_backward.default",
            *["aten.add.Tensor"] * 2,  # both calls use the keys and the values
        ],
    ]


@pytest.mark.parametrize(
    "name", ["reflected", "reflected_bits", "tensor_first", "augmented", "outer"]
)
def test_dynamo_records_the_same_function(place, name):
    arguments = (*inputs(), (SCORES | VECTOR_SCORES)[name])
    compiled = torch.compile(flex_attention, backend="eager", fullgraph=True)
    assert_close(compiled(*arguments), flex_attention(*arguments), 1e-6)


def test_changing_lengths_and_numbers_stop_recompiling(place):
    def step(q, k, v, offset, gain):
        def mask_mod(b, h, q, kv):
            return q + offset >= kv

        mask = create_block_mask(mask_mod, None, None, q.shape[2], k.shape[2], q.device)
        return flex_attention(q, k, v, lambda s, b, h, q, kv: s * gain + kv / k.shape[2], mask)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(step, backend=counter, fullgraph=True)
    with torch.no_grad():
        for length, gain in ((20, 0.5), (30, 0.5), (41, 0.5), (52, 0.5), (52, 0.7)):
            arguments = (*inputs(length // 2, length), length // 3, gain)
            assert_close(compiled(*arguments), step(*arguments), 1e-6)
            assert gain != 0.5 or counter.frame_count <= 2


@broadly
def test_a_mask_that_has_not_changed_is_not_read_again(place, monkeypatch):
    monkeypatch.setattr(_mask_cache, "_counts_changes", lambda tensor: True)  # as on a GPU
    layer = torch.compile(Layer(place), backend="aot_eager", fullgraph=True)
    monkeypatch.delattr(_mask_cache, "host_copies")
    layer(*inputs()).sum().backward()
    assert layer.table.grad.any()


def test_a_graph_break_in_a_function_leaves_the_call_fused(place):
    def score_mod(score, b, h, q, kv):
        doubled = score * 2
        torch._dynamo.graph_break()
        return doubled

    q, k, v = inputs()
    out = torch.compile(lambda: flex_attention(q, k, v, score_mod), backend="aot_eager")()
    assert torch.equal(out, flex_attention(q, k, v, score_mod))


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, q, kv: s if q > kv else -s, "a Python condition"),
        (lambda s, b, h, q, kv: s.atan(), "atan"),
        (lambda s, b, h, q, kv: StraightThrough.apply(s), "autograd"),
    ],
)
def test_refusals_survive_compiling(place, score_mod, message):
    with pytest.raises(TraceError, match=message):
        torch.compile(flex_attention, backend="eager")(*inputs(), score_mod)


def test_a_compiled_checkpoint(place):
    layer, operands = Layer(place), inputs()
    compiled = torch.compile(
        lambda *args: checkpoint(layer, *args, use_reentrant=False),
        backend="aot_eager",
        fullgraph=True,
    )
    assert_same_function(compiled(*operands), layer.expected(*operands), (*operands, layer.table))


def test_export(place):
    layer, operands = Layer(place), tuple(inputs())
    program = torch.export.export(layer, operands)
    assert "omniattn.block_attention" in str(program.graph)
    assert torch.equal(program.module()(*operands), layer(*operands))


@broadly
@pytest.mark.parametrize("name", ["attention", "block_attention", "block_states"])
def test_opcheck(place, name):
    q, k, v = inputs()
    with Watch() as watch:
        layer = Layer(place)
        request = pytorch.AuxRequest(lse=True, max_scores=True)
        flex_attention(q, k, v, layer.score_mod, layer.mask, return_aux=request)
        sdpa(q, k, v, leaf(KV_LEN), 0.2)
    torch.library.opcheck(*watch.calls[f"omniattn::{name}"])


@on("cuda")
@pytest.mark.parametrize("build", [create_block_mask, pytorch.create_block_mask])
def test_inductors_cuda_graphs_follow_a_changing_mask(place, build):
    layer, operands = Layer(place, build), inputs()
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for step in range(4):
        layer.ids.copy_(torch.arange(KV_LEN) // (5 + step))
        expected = layer.expected(*operands)
        assert_same_function(compiled(*operands), expected, (*operands, layer.table))
    assert omniattn.last_call().device.startswith("cuda")
