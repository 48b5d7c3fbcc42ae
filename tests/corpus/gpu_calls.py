"""Calls the CUDA code of installed packages, and compares it with plain torch. Usage: gpu_calls.py PACKAGE..."""

import sys

import torch


def torch_scatter():
    import torch_scatter as package

    values = torch.randn(5000, 33, device="cuda")
    groups = torch.arange(5000, device="cuda") // 50
    largest = values.view(100, 50, 33).amax(1)
    torch.testing.assert_close(package.scatter_max(values, groups, dim=0)[0], largest)
    torch.testing.assert_close(package.segment_max_coo(values, groups)[0], largest)
    torch.testing.assert_close(package.segment_max_csr(values, torch.arange(0, 5001, 50, device="cuda"))[0], largest)


def grouped_gemm():
    from grouped_gemm import ops

    rows = torch.randn(96, 64, device="cuda", dtype=torch.bfloat16)
    weights = torch.randn(2, 64, 128, device="cuda", dtype=torch.bfloat16)
    expected = torch.cat([rows[:32] @ weights[0], rows[32:] @ weights[1]])
    torch.testing.assert_close(ops.gmm(rows, weights, torch.tensor([32, 64])), expected)


def rwkv():
    from rwkv import model

    torch.backends.cuda.matmul.allow_tf32 = False  # the import has turned it on
    rows = torch.rand(8, 64, device="cuda")
    codes = torch.randint(256, (64, 128), device="cuda", dtype=torch.uint8)
    scales = [torch.rand(shape, device="cuda") for shape in (128, 128, (64, 1), (64, 1))]
    product = model.cuda_mm8_seq(8, 64, 128, rows, codes, *scales)
    torch.testing.assert_close(product, model.torch_mm8_seq(rows, codes, *scales), rtol=1e-5, atol=0)


def chamferdist():
    from chamferdist.chamfer import knn_points

    first, second = torch.randn(2, 2, 500, 3, device="cuda")
    expected = (first[:, :, None] - second[:, None]).square().sum(-1).amin(2)
    torch.testing.assert_close(knn_points(first, second).dists[..., 0], expected)


def correlation():
    from spatial_correlation_sampler import spatial_correlation_sample

    first, second = torch.randn(2, 2, 40, 15, 16, device="cuda")
    torch.testing.assert_close(spatial_correlation_sample(first, second)[:, 0, 0], (first * second).sum(1))


def discounted_cumsum():
    from torch_discounted_cumsum import discounted_cumsum_right

    values, places = torch.randn(7, 300, device="cuda"), torch.arange(300, device="cuda")
    torch.testing.assert_close(
        discounted_cumsum_right(values, 0.5), values @ (0.5 ** (places[:, None] - places)).tril()
    )


def torchsort():
    from torchsort import soft_rank

    ranks = torch.rand(9, 50, device="cuda").argsort(1) + 1.0
    torch.testing.assert_close(soft_rank(3 * ranks, regularization_strength=1.0), ranks)


def gsplat():
    from gsplat import quat_scale_to_covar_preci
    from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci

    turns, scales = torch.randn(1000, 4, device="cuda"), torch.rand(1000, 3, device="cuda") + 0.5
    torch.testing.assert_close(quat_scale_to_covar_preci(turns, scales), _quat_scale_to_covar_preci(turns, scales))


CALLS = {
    "torch-scatter": torch_scatter,
    "grouped-gemm": grouped_gemm,
    "rwkv": rwkv,
    "chamferdist": chamferdist,
    "spatial-correlation-sampler": correlation,
    "torch-discounted-cumsum": discounted_cumsum,
    "torchsort": torchsort,
    "gsplat": gsplat,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    for name in sys.argv[1:]:
        CALLS[name]()
        print(f"{name} agrees with torch on {torch.cuda.get_device_name()}")
