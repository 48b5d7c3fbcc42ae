"""A job under torch.compile. Each argument is a step or a setting. It prints its numbers and Inductor's counters."""

import hashlib
import json
import os
import sys

import torch
from torch._dynamo.utils import counters

SCALE = float(os.environ.get("SCALE", "2"))  # a constant in the kernels, so that a change is an edit of the code


def fingerprint(*tensors):
    return hashlib.sha256(repr([tensor.tolist() for tensor in tensors]).encode()).hexdigest()[:16]


def train():
    """Its loss is a sum that the threads share."""
    norm = torch.nn.LayerNorm(64)

    def loss_of(x):
        return (norm(x) * SCALE).tanh().sum()  # a comment that no prefix may have: zq7secret

    loss = torch.compile(loss_of)(torch.randn(256, 64))
    loss.backward()
    return fingerprint(loss, norm.weight.grad)


def small():
    """Too little work for a second thread."""
    return fingerprint(torch.compile(lambda x: (x * SCALE).exp())(torch.randn(100)))


def shapes(lengths=(10, 50)):
    """Two graphs with one key, which only their guards tell apart. Each holds a constant tensor."""
    pad = torch.compile(lambda x: (x[:20, None] + torch.tensor(range(12))).sin(), dynamic=True)
    return fingerprint(*(pad(torch.randn(length)) for length in lengths))


def short():
    return shapes([10])


def long():
    return shapes([50])


def custom():
    """Dynamo's graph has only the operator's name."""
    library = torch.library.Library("job", "DEF")
    library.define("scaled(Tensor x) -> Tensor")
    library.impl("scaled", lambda x: x * SCALE, "CompositeImplicitAutograd")
    return fingerprint(torch.compile(lambda x: torch.ops.job.scaled(x).exp())(torch.randn(100)))


def product():
    linear = torch.nn.Linear(64, 64)
    with torch.no_grad():
        return fingerprint(torch.compile(lambda x: linear(x).relu())(torch.randn(32, 64)))


def distilgpt2():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(os.environ["MODEL"])
    tokens = torch.tensor([[464, 3139, 286, 4881, 318, 257, 1748, 286]])
    model.forward = torch.compile(model.forward)
    text = model.eval().generate(tokens, max_new_tokens=8, do_sample=False, pad_token_id=0)
    optimizer, losses = torch.optim.SGD(model.train().parameters(), lr=1e-3), []
    for _ in range(3):
        losses.append(model(text, labels=text, use_cache=False).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return [text.tolist(), [loss.item() for loss in losses]]


if "OMP_NUM_THREADS" not in os.environ:
    torch.set_num_threads(2)
numbers = {}
for argument in sys.argv[1:]:
    name, _, value = argument.partition("=")
    if name == "threads":
        torch.set_num_threads(int(value))
    elif name == "cores":
        os.cpu_count = lambda count=int(value): count
    else:
        torch.manual_seed(0)
        numbers[name] = globals()[name]()
hits = {"graphs": counters["inductor"]["fxgraph_cache_hit"], "autograd": counters["aot_autograd"]["autograd_cache_hit"]}
result = {"numbers": numbers, "hits": hits, "generated": counters["inductor"]["fxgraph_cache_miss"]}
sys.stdout.write(json.dumps(result) + "\n")  # in one piece, since ranks share the pipe
