"""Generates text greedily with a GPT-2 or Llama model from Hugging Face, on opsbuild's kernels.

opsbuild build transformer_inference && pip install transformers
python examples/generate/generate.py --model HuggingFaceTB/SmolLM2-135M-Instruct --compare
"""

from __future__ import annotations

import argparse
import sys
import time
from typing import Any, NamedTuple

import torch
from decoders import decoder_for
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import opsbuild

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Generated(NamedTuple):
    tokens: Tensor  # [count]
    logits: Tensor  # [prompt + count - 1, vocabulary]: after each token that went in


class Agreement(NamedTuple):
    same_tokens: int  # up to the first that differs
    logit_difference: float  # the largest, when both are given the same tokens
    largest_logit: float
    tokens_per_s: float  # of `transformers`


@torch.inference_mode()
def generate(model: Any, prompt: Tensor, count: int) -> Generated:
    """Makes exactly `count` tokens: it does not stop at the end of a text."""
    decoder = decoder_for(model, len(prompt) + count)
    tokens, logits = [prompt], []
    for _ in range(count):
        logits.append(decoder(tokens[-1]))
        tokens.append(logits[-1][-1:].argmax(-1))
    return Generated(torch.cat(tokens[1:]), torch.cat(logits))


@torch.inference_mode()
def compare(model: Any, prompt: Tensor, ours: Generated) -> Agreement:
    count, batch = len(ours.tokens), prompt[None]
    start = time.perf_counter()
    theirs = model.generate(
        batch, attention_mask=torch.ones_like(batch), do_sample=False, max_new_tokens=count, eos_token_id=None
    )
    same = int((theirs[0, len(prompt) :] == ours.tokens).cumprod(0).sum())
    seconds = time.perf_counter() - start
    logits = model(torch.cat([prompt, ours.tokens[:-1]])[None]).logits[0].float()
    return Agreement(same, float((logits - ours.logits).abs().max()), float(logits.abs().max()), count / seconds)


def encode(tokenizer: Any, text: str) -> Tensor:
    """A chat model gets the text as a user's message."""
    if tokenizer.chat_template:
        message = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(message, tokenize=False, add_generation_prompt=True)
    return torch.tensor(tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder (default: %(default)s)")
    parser.add_argument("--prompt", default="The history of the computer began when", help="default: %(default)r")
    parser.add_argument("--tokens", type=int, default=64, help="how many to make (default: %(default)s)")
    parser.add_argument("--dtype", choices=DTYPES, default="fp32", help="default: %(default)s")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    parser.add_argument("--compare", action="store_true", help="also run transformers, and say how the two agree")
    arguments = parser.parse_args()
    if arguments.tokens < 1 or not arguments.prompt:
        parser.error("give a prompt, and ask for at least one token")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    opsbuild.load("transformer_inference")  # if it is not built, say so before any download
    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model)
    model = model.to(arguments.device, DTYPES[arguments.dtype])
    prompt = encode(tokenizer, arguments.prompt).to(arguments.device)

    generate(model, prompt, 1)  # brings the weights into memory, which should not be timed
    start = time.perf_counter()
    ours = generate(model, prompt, arguments.tokens)
    text = tokenizer.decode(ours.tokens.tolist()).partition(tokenizer.eos_token)[0]
    seconds = time.perf_counter() - start
    print(text, f"\nopsbuild: {arguments.tokens / seconds:.1f} tokens/s", sep="\n")
    if arguments.compare:
        found = compare(model, prompt, ours)
        print(f"transformers: {found.tokens_per_s:.1f} tokens/s")
        print(f"the first {found.same_tokens} of {arguments.tokens} tokens are the same")
        print(f"logits differ by at most {found.logit_difference:.3g}; the largest is {found.largest_logit:.3g}")


if __name__ == "__main__":
    try:
        main()
    except (opsbuild.OpUnavailable, ValueError) as error:
        sys.exit(f"error: {error}")
