# An image with htsr-npu. Its context is a clone, to install from the lock, or a bundle.
#
#   docker build -f launch/Dockerfile --build-arg STACK=cuda -t htsr .
#   docker build -f launch/Dockerfile --build-arg STACK=ascend --build-arg BASE=VENDORS_IMAGE -t htsr .
#   docker build -f launch/Dockerfile --build-arg BASE=VENDORS_IMAGE -t htsr BUNDLE
#
# It needs BuildKit. docs/installing.md says more.
ARG BASE=nvidia/cuda:13.0.2-base-ubuntu24.04
FROM ${BASE}
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]

# CUDA's image has no Python, and triton needs a compiler. The vendor's has both, and then this needs no network.
RUN if ! command -v g++ || ! python3 -c 'import ensurepip'; then \
      apt-get update; \
      DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ python3-dev python3-venv; \
      rm -rf /var/lib/apt/lists/*; \
    fi

# A bundle knows its own stack. OPTIONS are the installer's, such as --megatron.
ARG STACK=""
ARG OPTIONS=""
# Mounted, so that a bundle's wheels and model stay out of the image. The vendor's image takes the packages into its
# own Python, and any other gets a virtual environment.
RUN --mount=type=bind,target=/context \
    read -ra flags <<<"--no-host-check ${OPTIONS}"; \
    python3 -m pip show --quiet vllm-ascend 2>/dev/null || flags+=(--venv /opt/htsr-venv); \
    export PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1; \
    if [[ -f /context/manifest.json ]]; then \
      bash /context/install.sh "${flags[@]}"; \
    else \
      cp -R /context /opt/htsr-npu; \
      bash /opt/htsr-npu/launch/install.sh "${STACK:?Give --build-arg STACK=ascend, cuda or cpu.}" "${flags[@]}"; \
    fi

ENV PATH=/opt/htsr-venv/bin:${PATH}
WORKDIR /work
CMD ["bash"]
