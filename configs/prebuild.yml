# A GitHub Actions job that builds a project's ops and its requirements' wheels with no GPU, and uploads both.
# requirements.txt has torch, and extensions.txt the packages that compile against it.
# Copy it to .github/workflows/, and set the repository variable OPSBUILD_SOURCE to where pip finds opsbuild:
# a wheel's URL, or git+https://...@COMMIT.
name: Prebuild ops

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  prebuild:
    runs-on: ubuntu-latest
    container: python:3.12-bookworm # the wheel needs this image's glibc or a newer one, whatever the runner has
    env:
      OPSBUILD_SOURCE: ${{ vars.OPSBUILD_SOURCE }}
      OPSBUILD_PREFIX: .ops/prefix
    steps:
      - uses: actions/checkout@v4
      - name: Install torch and opsbuild
        run: |
          pip install -r requirements.txt
          pip install "opsbuild @ $OPSBUILD_SOURCE"
          pip install "cuda-toolkit[nvcc,crt,nvvm,cccl,cudart,curand,profiler]==$(python -c 'import torch; print(torch.version.cuda)').*"
      # opsbuild goes by content, so an older cache of the same requirements is always safe to start from.
      - uses: actions/cache@v4
        with:
          path: |
            .ops/objects
            team
          key: ops-${{ hashFiles('requirements.txt') }}-${{ github.sha }}
          restore-keys: ops-${{ hashFiles('requirements.txt') }}-
      - name: Build, check and pack
        run: |
          opsbuild build --manifest ops.toml --strict --arch "8.0;9.0" --build-dir .ops/objects
          opsbuild pack -o wheels
      - name: Build the wheels that the cache lacks, install them, and check the result
        run: |
          opsbuild wheel -r extensions.txt -o team --arch "8.0;9.0" --cpu x86-64-v3 --build-dir .ops/objects
          opsbuild run --wheels team --arch "8.0;9.0" --build-dir .ops/objects -- pip install -r extensions.txt
          opsbuild doctor --arch "8.0;9.0"
      # Put this folder on any static web server, and give your team its URL for OPSBUILD_WHEELS.
      - uses: actions/upload-artifact@v4
        with:
          name: team
          path: team
      - uses: actions/upload-artifact@v4
        with:
          name: ops
          path: wheels
      - name: Keep the report and the notes of a failure
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: ops-failure
          include-hidden-files: true
          path: |
            .ops/prefix/report.txt
            .ops/prefix/failures
