"""The text generation example against `transformers`."""

import re
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(ops, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.syspath_prepend(EXAMPLES / "generate")
    import generate

    return generate


@pytest.mark.slow
def test_distilgpt2_generates_what_transformers_does(example, device, monkeypatch, capsys):
    if device != "cpu":
        pytest.skip("the GPU suite uses no network")
    monkeypatch.setattr(sys, "argv", ["generate.py", "--compare"])
    example.main()
    output = capsys.readouterr().out
    assert "the first 64 of 64 tokens are the same" in output
    difference, largest = map(float, re.search(r"at most (\S+); the largest is (\S+)", output).groups())
    assert difference <= 1e-5 * largest


def test_a_random_llama_generates_what_transformers_does(example, device):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 72, "intermediate_size": 100, "num_attention_heads": 6, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=200, num_hidden_layers=2, initializer_range=0.2, **sizes)
    model, prompt = LlamaForCausalLM(config).to(device).eval(), torch.randint(200, (100,), device=device)
    found = example.compare(model, prompt, example.generate(model, prompt, 64))
    assert found.same_tokens == 64
    assert found.logit_difference <= 1e-5 * found.largest_logit
