# Debian 12 or 13.
ARG BASE=debian:12-slim

FROM $BASE AS build
WORKDIR /build/mcring
COPY debian/control debian/
RUN apt-get update && apt-get build-dep -y --no-install-recommends ./
COPY . .
ARG DEB_BUILD_OPTIONS
RUN dpkg-buildpackage --build=binary --no-sign

FROM $BASE
COPY --from=build /build/mcring_*.deb /tmp/
RUN apt-get update && \
    apt-get install -y --no-install-recommends /tmp/mcring_*.deb ca-certificates curl && \
    apt-get clean && rm -rf /var/lib/apt/lists/* /tmp/*.deb && \
    install -d -m 700 -o 65534 -g 65534 /var/lib/mcring
COPY conf/container.ini /etc/mcring/mcring.ini

# nobody, by number, so that Kubernetes can tell that it is not root.
USER 65534:65534
VOLUME /var/lib/mcring
EXPOSE 11211 9150
HEALTHCHECK --interval=10s --timeout=5s \
    CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:9150/healthz"]
ENTRYPOINT ["mcring"]
CMD ["-c", "/etc/mcring/mcring.ini"]
