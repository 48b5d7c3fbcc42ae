"""GPT-2 and Llama on opsbuild's kernels, with the weights of a `transformers` model. Matrix products stay with torch.

A decoder holds one sequence. Call it first with the whole prompt, and then with one token at a time.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

import opsbuild


class Decoder:
    """What both models share: the KV cache and attention over it."""

    def __init__(self, model: Any, capacity: int, cache_heads: int, head_width: int) -> None:
        if capacity > model.config.max_position_embeddings:
            raise ValueError(f"{capacity} tokens are asked for; the model has {model.config.max_position_embeddings}")
        self.kernels = opsbuild.load("transformer_inference")
        self.model = model
        self.heads, self.cache_heads = model.config.num_attention_heads, cache_heads
        self.scale = head_width**-0.5
        shape = (model.config.num_hidden_layers, 1, cache_heads, capacity, head_width)
        self.keys, self.values = (torch.empty(shape, dtype=model.dtype, device=model.device) for _ in range(2))
        self.length = 0
        self.lengths = torch.zeros(1, dtype=torch.int64, device=model.device)

    def __call__(self, tokens: Tensor) -> Tensor:
        """Returns the logits after each of `tokens`, as [tokens, vocabulary]."""
        start, self.length = self.length, self.length + len(tokens)
        self.lengths.fill_(self.length)
        return linear(self.final_states(tokens, slice(start, self.length)), self.model.lm_head.weight)

    def final_states(self, tokens: Tensor, positions: slice) -> Tensor:
        raise NotImplementedError

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Takes [tokens, heads, width] each, and returns [tokens, heads * width]."""
        count, keys, values = len(query), self.keys[layer], self.values[layer]
        keys[0, :, self.length - count : self.length] = key.transpose(0, 1)
        values[0, :, self.length - count : self.length] = value.transpose(0, 1)
        if count == 1:
            attended: Tensor = self.kernels.decode_attention(query, keys, values, self.lengths, self.scale)
            return attended.flatten(1)

        grouped = query.transpose(0, 1).view(self.cache_heads, -1, count, query.shape[-1])
        scores = grouped @ keys[0, :, None, : self.length].mT
        weights: Tensor = self.kernels.softmax(scores, self.scale, True)
        return (weights @ values[0, :, None, : self.length]).permute(2, 0, 1, 3).flatten(1)


class Gpt2(Decoder):
    def __init__(self, model: Any, capacity: int) -> None:
        config = model.config
        if config.activation_function != "gelu_new" or config.scale_attn_by_inverse_layer_idx:
            raise ValueError("this example has only GPT-2's own activation and attention scale")
        super().__init__(model, capacity, config.n_head, config.n_embd // config.n_head)

    def final_states(self, tokens: Tensor, positions: slice) -> Tensor:
        body, kernels = self.model.transformer, self.kernels

        # A branch's bias and its addition to the residual are left to the norm that follows it.
        def add_and_norm(branch: Tensor, bias: Tensor | None, residual: Tensor, norm: Any) -> Any:
            return kernels.pre_layer_norm(branch, residual, norm.weight, norm.bias, norm.eps, bias)

        branch, bias, residual = body.wte(tokens), None, body.wpe.weight[positions]
        for layer, block in enumerate(body.h):
            attention, mlp = block.attn, block.mlp
            x, residual = add_and_norm(branch, bias, residual, block.ln_1)
            projected = kernels.bias_add(x @ attention.c_attn.weight, attention.c_attn.bias)
            x = self.attend(layer, *projected.view(len(tokens), 3, self.heads, -1).unbind(1))
            x, residual = add_and_norm(x @ attention.c_proj.weight, attention.c_proj.bias, residual, block.ln_2)
            x = kernels.bias_gelu(x @ mlp.c_fc.weight, mlp.c_fc.bias)
            branch, bias = x @ mlp.c_proj.weight, mlp.c_proj.bias
        states: Tensor = add_and_norm(branch, bias, residual, body.ln_f)[0]
        return states


class Llama(Decoder):
    def __init__(self, model: Any, capacity: int) -> None:
        config, layers = model.config, model.model.layers
        if config.hidden_act != "silu" or config.attention_bias or config.mlp_bias:
            raise ValueError("this example has only Llama's own activation, and no biases")
        super().__init__(model, capacity, config.num_key_value_heads, layers[0].self_attn.head_dim)
        # Side by side, these need one product and one kernel call. The gate is the second half.
        self.query_key = [torch.cat([each.self_attn.q_proj.weight, each.self_attn.k_proj.weight]) for each in layers]
        self.up_gate = [torch.cat([each.mlp.up_proj.weight, each.mlp.gate_proj.weight]) for each in layers]
        tables = model.model.rotary_emb(self.keys, torch.arange(capacity, device=model.device)[None])
        self.cos, self.sin = (table[0, :, None].contiguous() for table in tables)

    def final_states(self, tokens: Tensor, positions: slice) -> Tensor:
        body, kernels = self.model.model, self.kernels
        cos, sin = self.cos[positions], self.sin[positions]

        def add_and_norm(branch: Tensor, residual: Tensor, norm: Any) -> Any:
            return kernels.pre_rms_norm(branch, residual, norm.weight, norm.variance_epsilon)

        branch = body.embed_tokens(tokens)
        residual = torch.zeros_like(branch)
        for layer, block in enumerate(body.layers):
            attention = block.self_attn
            by_head = (len(tokens), -1, attention.head_dim)
            x, residual = add_and_norm(branch, residual, block.input_layernorm)
            turned = kernels.rotary(linear(x, self.query_key[layer]).view(by_head), cos, sin)
            value = linear(x, attention.v_proj.weight).view(by_head)
            x = self.attend(layer, turned[:, : self.heads], turned[:, self.heads :], value)
            x, residual = add_and_norm(linear(x, attention.o_proj.weight), residual, block.post_attention_layernorm)
            branch = linear(kernels.gated_silu(linear(x, self.up_gate[layer])), block.mlp.down_proj.weight)
        states: Tensor = add_and_norm(branch, residual, body.norm)[0]
        return states


def decoder_for(model: Any, capacity: int) -> Decoder:
    """`capacity` is the most tokens that the sequence will have."""
    classes: dict[str, type[Gpt2 | Llama]] = {"gpt2": Gpt2, "llama": Llama}
    if model.config.model_type not in classes:
        raise ValueError(f"the model's type is {model.config.model_type}; this example runs gpt2 and llama")
    return classes[model.config.model_type](model, capacity)
