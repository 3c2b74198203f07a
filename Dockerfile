# Any glibc image with Python 3.11 or newer as `python`, and pip.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all:
WORKDIR /src
COPY requirements.lock ./
RUN python -m venv --without-pip /opt/venv \
    && python -m pip --python /opt/venv/bin/python install --no-deps --requirement requirements.lock

FROM dependencies AS build
COPY . .
RUN python -m pip --python /opt/venv/bin/python install --no-deps .

# The pinned servers, in a stage of their own so that a change to the daemon fetches nothing.
FROM ${BASE_IMAGE} AS servers
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 CLUSTERMESH_LAB_CACHE=/opt/lab-cache
WORKDIR /src
COPY requirements-dev.lock ./
COPY lab/__init__.py lab/errors.py lab/tools.py lab/
COPY lab/host/ lab/host/
RUN python -m pip install --constraint requirements-dev.lock py-rattler \
    && paths=$(python -m lab.tools etcd etcdctl kube-apiserver kube-controller-manager coredns) \
    && mkdir /opt/servers && cp $paths /opt/servers

# What compose/ runs beside the daemon. It is not for production.
FROM ${BASE_IMAGE} AS lab
COPY --from=servers /opt/servers /usr/local/bin
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
USER 65532:65532

FROM ${BASE_IMAGE} AS daemon
LABEL org.opencontainers.image.title=clustermesh-sync \
      org.opencontainers.image.description="Writes the backends of Cilium ClusterMesh services to local EndpointSlices"
RUN python -m pip uninstall --quiet --yes pip setuptools wheel
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
# The base image has no bytecode for the standard library, and a Pod cannot save any. Importing
# saves it for the modules that we use, so that each start need not compile them.
RUN PYTHONDONTWRITEBYTECODE= python -c 'import daemon.cli, daemon.app, daemon.export_app'
# The user of Cilium's clustermesh-apiserver pod, which a sidecar joins.
USER 65532:65532
ENTRYPOINT ["clustermesh-sync"]
CMD ["run"]
