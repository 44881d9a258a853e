# A worker's image for Dataflow or Flink, with or without a GPU. It has never been built.
# deploy/build.sh builds it. The versions must be the launcher's, so they have no defaults.
ARG PYTHON
ARG BEAM
FROM apache/beam_python${PYTHON}_sdk:${BEAM}
ARG BEAM
# Whatever your rewards import, or a torch whose CUDA suits the machines' driver.
ARG PACKAGES=""

RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap \
    && rm -rf /var/lib/apt/lists/*

COPY rollsift-*.whl /tmp/
RUN pip install --no-cache-dir "apache-beam[gcp]==${BEAM}" gcsfs s3fs /tmp/rollsift-*.whl ${PACKAGES}

# torch brings CUDA's libraries. The driver's are the host's, which Dataflow mounts here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
