"""flatten against concatenation, and unflatten's views."""

import pytest
import torch
from op_inputs import SIZES, before_unreadable_page, fenced

from opsbuild import reference


def numbers(shape, dtype, device):
    return torch.randint(100, shape).to(device, dtype)


@pytest.mark.parametrize("kind", [torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.int64, torch.cfloat])
@pytest.mark.parametrize("offset", [0, 1])
def test_flatten_awkward_sizes(ops, device, kind, offset, set_threads):
    set_threads(3)
    tensors = [fenced(numbers((size,), kind, device), offset) for size in [300_007, *SIZES] + [5, 0, 16] * 70]
    flat = ops.flatten(tensors)
    assert flat.dtype == kind
    assert torch.equal(flat, torch.cat(tensors))


def test_flatten_reads_nothing_past_the_end(ops, dtype, device):
    if device != "cpu":
        pytest.skip("on a GPU, compute-sanitizer checks this")
    tensors = [before_unreadable_page(numbers((size,), dtype, device)) for size in (32, 3, 9000)]
    assert torch.equal(ops.flatten(tensors), torch.cat(tensors))


def test_flatten_takes_any_strides_in_logical_order(ops, dtype, device):
    block = numbers((2, 3, 4, 5), dtype, device)
    channels_last = block.contiguous(memory_format=torch.channels_last)
    tensors = [
        block.transpose(0, 2),
        block[..., ::2],
        block[0, 0, 0, 0],
        block[:1].expand(3, -1, -1, -1),
        channels_last,
    ]
    assert torch.equal(ops.flatten(tensors), reference.flatten(tensors))


def test_flatten_always_copies(ops, device):
    tensor = torch.ones(4, device=device)
    ops.flatten([tensor]).zero_()
    assert tensor.all()


def test_empty_lists_and_tensors(ops, device):
    assert ops.flatten([]).shape == (0,)
    assert ops.flatten([torch.empty(0, 3, device=device)] * 2).shape == (0,)
    assert ops.unflatten(torch.ones(3, device=device), []) == []


def test_unflatten_returns_views_of_a_padded_buffer(ops, dtype, device):
    models = [torch.empty(shape, device="meta") for shape in [(2, 3), (), (0, 4), (5,)]]
    flat = numbers((16,), dtype, device)
    views = ops.unflatten(flat, models)
    assert [view.shape for view in views] == [model.shape for model in models]
    assert all(view._base is flat for view in views)
    assert torch.equal(reference.flatten(views), flat[:12])

    version = flat._version
    views[3].fill_(-1)
    assert flat._version > version
    assert (flat == -1).nonzero().flatten().tolist() == [7, 8, 9, 10, 11]
