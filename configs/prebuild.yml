# A GitHub Actions job that builds a project's ops with no GPU, and uploads them as a wheel.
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
    runs-on: ubuntu-22.04 # the wheel needs this system's glibc or a newer one
    env:
      OPSBUILD_SOURCE: ${{ vars.OPSBUILD_SOURCE }}
      OPSBUILD_PREFIX: ${{ github.workspace }}/.ops/prefix
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - name: Install torch and opsbuild
        run: |
          pip install -r requirements.txt
          pip install "opsbuild[cuda] @ $OPSBUILD_SOURCE"
      # opsbuild goes by content, so an older cache of the same requirements is always safe to start from.
      - uses: actions/cache@v4
        with:
          path: .ops/objects
          key: ops-${{ hashFiles('requirements.txt') }}-${{ github.sha }}
          restore-keys: ops-${{ hashFiles('requirements.txt') }}-
      - name: Build, check and pack
        run: |
          opsbuild build --manifest ops.toml --strict --arch "8.0;9.0" --build-dir .ops/objects
          opsbuild verify --manifest ops.toml
          opsbuild pack -o wheels
      - uses: actions/upload-artifact@v4
        with:
          name: ops
          path: wheels
      - name: Keep the report and the logs of a failure
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: ops-failure
          include-hidden-files: true
          path: |
            .ops/prefix/report.txt
            .ops/prefix/failures
