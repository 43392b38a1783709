FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path crates/lazaret --root /built

FROM debian:bookworm-slim
LABEL org.opencontainers.image.title="Lazaret" org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /built/bin/lazaret /usr/bin/
COPY LICENSE-MIT LICENSE-APACHE /usr/share/doc/lazaret/
RUN groupadd --gid 9672 lazaret \
    && useradd --uid 9672 --gid 9672 --home-dir /var/lib/lazaret lazaret \
    && install --directory --owner 9672 --group 9672 --mode 700 /var/lib/lazaret
USER 9672:9672
WORKDIR /var/lib/lazaret
# After a capture the vault is the only copy, so it must outlive the container.
VOLUME /var/lib/lazaret
ENV LAZARET_VAULT=/var/lib/lazaret/vault.db
EXPOSE 9672
ENTRYPOINT ["lazaret"]
CMD ["serve", "--yes", "--listen", "0.0.0.0:9672"]
