# From the repository's root:  docker build -f deploy/Dockerfile -t slatewise:0.1.0 .
# BASE_IMAGE may be any glibc image whose python3 is 3.11 or later and has venv.
ARG BASE_IMAGE=python:3.11.14-slim-bookworm

FROM ${BASE_IMAGE} AS build
WORKDIR /src
# The pins come first, so that a change to the source reuses their layer.
COPY requirements.txt ./
RUN python3 -m venv /opt/slatewise \
    && /opt/slatewise/bin/pip install --no-cache-dir --no-deps --only-binary=:all: -r requirements.txt
COPY requirements/build.txt ./
RUN python3 -m venv /opt/build && /opt/build/bin/pip install --no-cache-dir --no-deps -r build.txt
COPY pyproject.toml README.md ./
COPY client client
COPY server server
RUN /opt/build/bin/hatchling build --target wheel \
    && /opt/slatewise/bin/pip install --no-cache-dir --no-deps dist/*.whl \
    && /opt/slatewise/bin/pip check \
    && /opt/slatewise/bin/pip uninstall --yes pip setuptools
# The kernels go into /opt/slatewise/share, so that a new container does not wait for the compiler.
RUN /opt/slatewise/bin/slatewise compile

FROM ${BASE_IMAGE}
COPY --from=build /opt/slatewise /opt/slatewise
# A named Docker volume takes its owner from the folder that it is mounted on.
RUN install -d -o 65532 -g 65532 /var/cache/slatewise /var/lib/slatewise

ENV PATH=/opt/slatewise/bin:$PATH
# On a CPU that suits none of the image's kernels, the server compiles its own and keeps them here.
ENV NUMBA_CACHE_DIR=/var/cache/slatewise
# These libraries size their thread pools by the machine's cores, whatever the container's quota.
ENV NUMBA_NUM_THREADS=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Loopback, the default, is out of reach from outside a container.
ENV SLATEWISE_HOST=0.0.0.0

USER 65532:65532
EXPOSE 50051 9464
ENTRYPOINT ["slatewise"]
CMD ["serve"]
