# From the root of a checkout: docker build -f deploy/Dockerfile -t dumpline .
FROM python:3.12 AS build
RUN apt-get update && apt-get install --yes --no-install-recommends npm
WORKDIR /source
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE ./
COPY pipeline pipeline
COPY workers workers
COPY web web
# pip alone would let the build pass without the C kernel or the web interface.
RUN python -m venv /opt/dumpline \
    && /opt/dumpline/bin/pip install --no-cache-dir . \
    && /opt/dumpline/bin/python -c "import dumpline.kernel._native" \
    && ls /opt/dumpline/lib/*/site-packages/dumpline/server/static/index.html

FROM python:3.12-slim
# Graphviz lays out the graphs that are exported as SVG.
RUN apt-get update && apt-get install --yes --no-install-recommends graphviz fonts-dejavu-core \
    && rm -rf /var/lib/apt/lists/* \
    && echo 'digraph { a -> b }' | dot -Tsvg > /dev/null
RUN useradd --uid 10001 --user-group --create-home dumpline
COPY --from=build /opt/dumpline /opt/dumpline
ENV PATH=/opt/dumpline/bin:$PATH
USER 10001:10001
WORKDIR /home/dumpline
CMD ["dumpline", "worker"]
