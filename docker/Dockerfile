# From the top of the checkout: docker build -f docker/Dockerfile -t hippylib-mud .
# The logic is in the scripts beside this file, which need no Docker engine. See docs/containers.md.
ARG BASE_IMAGE=debian:13-slim
FROM ${BASE_IMAGE}

USER root
ENV HIPPYLIB_MUD_HOME=/opt/environment
WORKDIR /opt/hippylib-mud

# Only what the environment needs, so that a change to the library reuses this layer.
COPY run environment.yml setup.py pyproject.toml README.md ./
COPY hippylib_mud/__init__.py hippylib_mud/
COPY docker/install docker/
RUN docker/install

COPY . .
RUN docker/precompile

# Here and not in the entry point, which `docker exec` skips.
ENV CONDA_PREFIX=$HIPPYLIB_MUD_HOME/current
ENV PATH=$CONDA_PREFIX/bin:$PATH
ENV DIJITSO_CACHE_DIR=$HIPPYLIB_MUD_HOME/compiled
ENV OMP_NUM_THREADS=1
ENV SCOTCH_PTHREAD_NUMBER=1

USER 1000:1000
WORKDIR /data
ENTRYPOINT ["/opt/hippylib-mud/docker/entrypoint"]
