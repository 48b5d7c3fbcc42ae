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


CALLS = {"torch-scatter": torch_scatter, "grouped-gemm": grouped_gemm, "rwkv": rwkv}

if __name__ == "__main__":
    torch.manual_seed(0)
    for name in sys.argv[1:]:
        CALLS[name]()
        print(f"{name} agrees with torch on {torch.cuda.get_device_name()}")
