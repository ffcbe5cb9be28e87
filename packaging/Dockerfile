# From the repository's root: docker build --file packaging/Dockerfile --tag sealpipe .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --package sealpipe \
    && install -D --strip target/release/sealpipe /image/usr/bin/sealpipe \
    && install -D --mode=644 packaging/kubernetes/sealpipe.toml /image/etc/sealpipe/sealpipe.toml \
    && install -D --mode=644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt

FROM debian:bookworm-slim
COPY --from=build /image/ /
RUN install --directory --owner=65532 --group=65532 --mode=700 /var/lib/sealpipe
# Numbers, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /var/lib/sealpipe
# The volume is all that it writes, so the rest can be read-only.
ENV HOME=/var/lib/sealpipe
VOLUME /var/lib/sealpipe
EXPOSE 8080 8686
ENTRYPOINT ["sealpipe"]
CMD ["run", "/etc/sealpipe/sealpipe.toml"]
