"""The job that the Dockerfile records: a few steps of training under torch.compile. It knows nothing of opsbuild."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.AdamW(model.parameters())
compiled = torch.compile(model)
inputs = torch.randn(16, 32)
for step in range(3):
    loss = compiled(inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.6f}")
