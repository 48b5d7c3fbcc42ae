# Builds the ops and records a job where there is no GPU, for an image that has no compiler. From opsbuild's checkout:
#
#   docker build -f configs/Dockerfile --build-arg ARCH="8.0;9.0" -t trainer .
#
# For DeepSpeed, add it to PACKAGES and set OPS="--from deepspeed cpu_adam fused_adam". OPS also goes to the gate, so
# what only `build` takes, such as --substitute or --cpu, goes in BUILD_OPTIONS. For ops of your own, COPY them
# into the build stage, and put --manifest in BUILD_OPTIONS and their names in OPS.
#
# For packages that compile when they are installed, set EXTENSIONS="flash-attn grouped-gemm" or the like.
#
# job.py stands for your own program. One that compiles for a GPU can only be recorded on that GPU, so run the line
# with `opsbuild run` there, and bring its prefix in with `opsbuild merge` before the pack is made.

FROM python:3.12-slim AS base
WORKDIR /app
# DeepSpeed's async_io needs this to run, too.
RUN apt-get update && apt-get install -y --no-install-recommends libaio-dev
ARG PACKAGES="torch numpy"
RUN pip install --no-cache-dir $PACKAGES
COPY configs/job.py job.py

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ git ca-certificates
COPY . source
RUN pip install --no-cache-dir ./source
# NVIDIA's compiler, at the version of torch's CUDA, so no CUDA base image is needed.
ARG TOOLKIT="cuda-toolkit[nvcc,crt,nvvm,cccl,cudart,curand,profiler]"
RUN pip install --no-cache-dir "$TOOLKIT==$(python -c 'import torch; print(torch.version.cuda)').*"
ARG ARCH="8.0;9.0"
ARG OPS=""
ARG BUILD_OPTIONS=""
RUN opsbuild build --strict --arch "$ARCH" $BUILD_OPTIONS $OPS
# --cpu names the oldest CPU that will run the image.
RUN opsbuild run --cpu x86-64-v3 -- python job.py
RUN opsbuild pack -o wheels
ARG EXTENSIONS=""
RUN mkdir team; [ -z "$EXTENSIONS" ] || opsbuild wheel --arch "$ARCH" --cpu x86-64-v3 -o team $EXTENSIONS

FROM base AS run
COPY --from=build /app/wheels wheels
RUN pip install --no-cache-dir --no-index wheels/opsbuild-*.whl
COPY --from=build /app/team team
ARG ARCH="8.0;9.0"
ARG EXTENSIONS=""
RUN [ -z "$EXTENSIONS" ] || opsbuild run --wheels team --arch "$ARCH" -- pip install --no-cache-dir $EXTENSIONS
# The gate: no image is made unless every package and op fits this stage and those GPUs, and the job needs no compiler.
RUN opsbuild doctor --arch "$ARCH"
ARG OPS=""
RUN opsbuild report --strict $OPS
ENV OPSBUILD_NO_JIT=1
RUN python job.py
