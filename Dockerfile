# See docs/reference/deployment.md. The base needs Python 3.11 or later, with its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm
# Where it serves. cuda:0 makes the GPU variant, with onnxruntime-gpu, CUDA and cuDNN.
ARG DEVICES=cpu

FROM ${BASE_IMAGE} AS build
ARG DEVICES
# Extras of pyproject.toml, with commas. It always gets grpc.
ARG EXTRAS=otel,remote,text,vision
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all:
WORKDIR /src

COPY deploy/image/install-compiler.sh ./
RUN sh install-compiler.sh || echo "With no compiler, jitserve goes without its C modules."

# Dependencies come first, so that a change to the code does not download them again.
# Both secrets are optional: they are for a private index and its certificate authority.
COPY pyproject.toml constraints.txt deploy/image/constraints-gpu.txt deploy/image/requirements.py ./
RUN --mount=type=secret,id=pip_conf,target=/etc/pip.conf \
    --mount=type=secret,id=ca_bundle \
    if [ -s /run/secrets/ca_bundle ]; then export PIP_CERT=/run/secrets/ca_bundle; fi \
    && python3 requirements.py "${DEVICES}" "grpc,${EXTRAS}" > requirements.txt \
    && python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install -c constraints.txt hatchling setuptools \
    && python3 -m venv --without-pip /opt/jitserve \
    && /opt/tools/bin/pip --python /opt/jitserve/bin/python install --no-compile \
        -c constraints.txt -c constraints-gpu.txt -r requirements.txt

COPY . .
RUN /opt/tools/bin/hatchling build -t wheel \
    && /opt/tools/bin/pip --python /opt/jitserve/bin/python install --no-compile --no-deps dist/*.whl \
    && sh deploy/image/trim.sh /opt/jitserve \
    && /opt/jitserve/bin/python -m compileall -q --invalidation-mode unchecked-hash /opt/jitserve/lib \
    && cp deploy/image/healthcheck.py /opt/jitserve/ \
    && chmod -R a+rX /opt/jitserve

FROM ${BASE_IMAGE}
ARG DEVICES
COPY --from=build /opt/jitserve /opt/jitserve
# /models is not made here. It exists only if it is mounted, and then the examples never hide it.
ENV PATH=/opt/jitserve/bin:${PATH} \
    ORT_DISABLE_TELEMETRY=1 \
    JITSERVE_HOST=0.0.0.0 \
    JITSERVE_GRPC_PORT=8001 \
    JITSERVE_DEVICES=${DEVICES} \
    JITSERVE_DEFAULT_PATH=/models \
    JITSERVE_CACHE_DIR=/var/cache/jitserve
# Python's own images ship no bytecode for the standard library. These imports write what we use.
RUN python -c "import http.client, jitserve.cli.commands, jitserve.server" \
    && echo "jitserve:x:10001:10001::/nonexistent:/usr/sbin/nologin" >> /etc/passwd \
    && echo "jitserve:x:10001:" >> /etc/group \
    && install -d -o 10001 -g 0 -m 0770 /var/cache/jitserve
USER 10001:10001
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=6s --start-period=5m --retries=3 \
    CMD ["python", "-I", "-S", "/opt/jitserve/healthcheck.py"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["jitserve"]
CMD ["serve"]
