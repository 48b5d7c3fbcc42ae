"""Attention over more keys than the emulator could take in good time."""

import pytest
import torch

from opsbuild import reference
from opsbuild.selfcheck import in_float64


@pytest.mark.parametrize("width", [4, 8])
def test_small_weights_beside_an_attention_sink_still_count(ops, device, width):
    """Each is under half a unit in the last place of the sink's, so a long running sum would drop them all."""
    keys, values = torch.randn(2, 1, 32, 32_768, width, device=device)
    query = torch.zeros(1, 32, width, device=device)
    query[..., 0], keys[:, :, 0, 0] = 1, 17
    arguments = [query, keys, values + 1, torch.tensor([32_768], device=device), 1.0]
    expected = reference.decode_attention(*in_float64(arguments))
    torch.testing.assert_close(ops.decode_attention(*arguments).double().cpu(), expected.cpu(), rtol=0, atol=1e-5)
