# The gateway. Build it from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/hotpool \
    && /opt/hotpool/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM python:3.11-slim
COPY --from=build /opt/hotpool /opt/hotpool
RUN useradd --uid 10001 --create-home --home-dir /var/lib/hotpool hotpool
USER hotpool
ENV PATH=/opt/hotpool/bin:$PATH
VOLUME /var/lib/hotpool
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["hotpool"]
# The settings must have `tls`, `trusted_proxies` or an https `public_url`, as hotpool.yaml here does.
CMD ["serve", "-c", "/etc/hotpool/hotpool.yaml", "--host", "0.0.0.0"]
