"""Real GPU work that compiles as it goes: `recorded_job.py STEP`. Each step checks itself against eager torch.

The last line has its numbers, and what the tools say that they compiled.
"""

import copy
import json
import sys

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters

TOKENS = torch.arange(512, device="cuda").view(4, 128) * 7 % 1000


def train(model):
    optimizer, losses = torch.optim.SGD(model.train().parameters(), lr=0.05), []
    for _ in range(3):
        loss = model(TOKENS, labels=TOKENS, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    return losses


def llama():
    """Its weights are random, so that the job needs no network."""
    import transformers

    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=2, **sizes)).cuda()


def compiled():
    eager = llama()
    model = copy.deepcopy(eager)
    model.forward = torch.compile(model.forward)
    losses = train(model)
    torch.testing.assert_close(losses, train(eager), rtol=1e-4, atol=0)
    return losses


def liger():
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    eager = llama()
    weights = copy.deepcopy(eager.state_dict())
    expected = train(eager)
    apply_liger_kernel_to_llama()
    model = llama()
    model.load_state_dict(weights)
    losses = train(model)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
    return losses


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 1024, 4096)], key=["count"])
@triton.jit
def doubled(source, target, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + places, places < count) * 2, places < count)


def tuned():
    source = torch.randn(1_000_003, device="cuda")
    target = torch.empty_like(source)
    doubled[lambda chosen: (triton.cdiv(len(source), chosen["BLOCK"]),)](source, target, len(source))
    assert torch.equal(target, source * 2)
    return [doubled.best_config.kwargs["BLOCK"]]


def flashinfer():
    import flashinfer as package

    rows = torch.randn(16, 4096, device="cuda", dtype=torch.float16)
    gate, up = rows.float().chunk(2, -1)
    product = package.silu_and_mul(rows)
    torch.testing.assert_close(product, (torch.nn.functional.silu(gate) * up).half())
    values, weights = torch.randn(2, 8, 4, 128, device="cuda").half(), torch.randn(2, 8, 4, device="cuda")
    merged, _ = package.merge_state(values[0], weights[0], values[1], weights[1])
    shares = (weights * torch.tensor(2.0).log()).softmax(0)  # FlashInfer's logarithms are to base 2
    torch.testing.assert_close(merged, (values * shares[..., None]).sum(0).half(), rtol=1e-3, atol=1e-3)
    return [product.double().sum().item(), merged.double().sum().item()]


if __name__ == "__main__":
    misses = []
    triton.knobs.compilation.listener = lambda src, cache_hit, **_: cache_hit or misses.append(src.name)
    torch.manual_seed(0)
    numbers = globals()[sys.argv[1]]()
    print(json.dumps({"numbers": numbers, "kernels": misses, "graphs": counters["inductor"]["fxgraph_cache_miss"]}))
