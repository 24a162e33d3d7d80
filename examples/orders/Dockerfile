ARG BASE=python:3.11-slim
FROM ${BASE}
WORKDIR /app
COPY requirements.txt ./
RUN python -m pip install --no-cache-dir --disable-pip-version-check -r requirements.txt
COPY --chown=65534 *.py provider.crt provider.key ./
USER 65534:65534
