"""Models of Hugging Face transformers, against their eager attention."""

import pytest
import torch
import transformers
from dense import assert_close, broadly, on
from torch.nn.attention.flex_attention import BlockMask

import omniattn
from omniattn.torch import transformers as registration

GPT2 = "openai-community/gpt2"
PROMPTS = ["The attention of a transformer is, in the simplest terms,", "Once upon a time"]


@pytest.fixture(scope="module")
def gpt2():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(
        GPT2, attn_implementation="omniattn", attn_pdrop=0, resid_pdrop=0, embd_pdrop=0
    )
    return model, lambda prompts: tokenizer(prompts, return_tensors="pt", padding=True)


@pytest.fixture
def launches(monkeypatch):
    """The backend of each call that reaches the library."""
    backends, launch = [], omniattn._call.Call.launch

    def noting(call, *args):
        launch(call, *args)
        backends.append(call.device.backend)

    monkeypatch.setattr(omniattn._call.Call, "launch", noting)
    return backends


def both_ways(model, work):
    results = []
    for implementation in ("omniattn", "eager"):
        # An encoder and a decoder may each have a copy of the configuration.
        for module in model.modules():
            if isinstance(module, transformers.PreTrainedModel):
                module.set_attn_implementation(implementation)
        results.append(work())
    return results


def generate(model, batch, tokens, **options):
    options |= {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    result = model.generate(**batch, max_new_tokens=tokens, min_new_tokens=tokens, **options)
    return result.sequences, torch.stack(result.logits)


def gradients(model, batch):
    """Of the loss at real tokens that follow a real token."""
    real = batch["attention_mask"].bool()
    labels = batch["input_ids"].masked_fill(~(real & real.roll(1, 1)), -100)
    model.zero_grad()
    model.train()(**batch, labels=labels).loss.backward()
    model.eval()
    return {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


@on("vulkan")
@pytest.mark.parametrize("count", [1, 2], ids=["alone", "left-padded"])
def test_gpt2_generates_the_same_tokens(gpt2, place, launches, count):
    model, encode = gpt2
    batch, steps = encode(PROMPTS[:count]), 12
    real = batch["attention_mask"].bool()
    assert real.all() == (count == 1)
    ours, eager = both_ways(model, lambda: generate(model, batch, steps))
    assert launches == ["vulkan"] * model.config.n_layer * steps
    assert torch.equal(ours[0], eager[0])
    assert (ours[1] - eager[1]).abs().max() < 1e-3
    with torch.no_grad():
        ours, eager = both_ways(model, lambda: model(**batch).logits[real])
    assert (ours - eager).abs().max() < 1e-3


@on("vulkan")
def test_gpt2_fine_tunes_with_the_same_gradients(gpt2, place, launches):
    model, encode = gpt2
    ours, eager = both_ways(model, lambda: gradients(model, encode(PROMPTS)))
    assert launches == ["vulkan"] * model.config.n_layer * 2
    assert ours.keys() == dict(model.named_parameters()).keys()
    for name, expected in eager.items():
        assert (ours[name] - expected).norm() <= 1e-3 * expected.norm(), name


SIZES = {
    **{"vocab_size": 99, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "sliding_window": 6},
    **{"initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0},
}
DECODERS = {
    "mistral": {},  # grouped heads and a window
    "gemma2": {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 3},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 2},  # sinks
}


def padded_batch():
    real = torch.arange(16) >= torch.tensor([[0], [5]])
    return {"input_ids": torch.randint(3, 99, (2, 16)), "attention_mask": real.long()}


def decoder(kind):
    config = transformers.AutoConfig.for_model(kind, **SIZES, **DECODERS[kind])
    return transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")


@broadly
@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize("mask_type", [torch.Tensor, BlockMask])
def test_windows_soft_caps_sinks_and_caches(place, kind, mask_type, monkeypatch):
    if mask_type is BlockMask:
        monkeypatch.setattr(registration, "_DENSE_SCORES", 100)
    model, batch, masks = decoder(kind).eval(), padded_batch(), []
    model.model.layers[0].register_forward_pre_hook(
        lambda _module, _args, kwargs: masks.append(kwargs["attention_mask"]), with_kwargs=True
    )
    ours, eager = both_ways(model, lambda: gradients(model, batch))
    assert isinstance(masks[0], mask_type)
    for name, expected in eager.items():
        assert_close(ours[name], expected, 1e-3)
    unpadded = {name: x[:1] for name, x in batch.items()}
    for prompt, cache in ((batch, "dynamic"), (batch, "static"), (unpadded, "static")):
        options = {"cache_implementation": cache, "disable_compile": True}
        ours, eager = both_ways(model, lambda: generate(model, prompt, 4, **options))  # noqa: B023
        assert_close(ours[1], eager[1], 1e-4)


@pytest.mark.parametrize("limit", [0, 1000], ids=["blocks", "dense"])
def test_packed_sequences_and_a_second_turn(place, limit, monkeypatch):
    monkeypatch.setattr(registration, "_DENSE_SCORES", limit)
    model, ids = decoder("gemma2").eval(), torch.randint(3, 99, (1, 16))

    def work():
        packed = model(ids, position_ids=torch.arange(16)[None] % 7, use_cache=False)
        first = model(ids[:, :9])
        second = model(ids[:, 9:], past_key_values=first.past_key_values)
        return torch.cat([packed.logits, first.logits, second.logits], 1)

    assert_close(*both_ways(model, work), 1e-4)


def test_an_encoder_and_decoder_with_a_learned_bias(place, launches):
    sizes = {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1}
    config = transformers.T5Config(**sizes, num_heads=4, dropout_rate=0, decoder_start_token_id=0)
    model, batch = transformers.T5ForConditionalGeneration(config), padded_batch()
    ours, eager = both_ways(model, lambda: gradients(model, batch))
    assert len(launches) == 6
    for name, expected in eager.items():
        assert_close(ours[name], expected, 1e-3)


def test_attention_weights_are_refused(place):
    model = decoder("mistral")
    model.set_attn_implementation("omniattn")
    with pytest.raises(omniattn.UnsupportedError, match="output_attentions"):
        model(**padded_batch(), output_attentions=True)
