# syntax=docker/dockerfile:1

# Cross-compiles on the builder's own architecture: under emulation the AWS SDK would take hours.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG BUILDARCH
ARG TARGETARCH
RUN case "$TARGETARCH" in \
        amd64) echo x86_64 ;; \
        arm64) echo aarch64 ;; \
        *) echo "unsupported architecture: $TARGETARCH" >&2; exit 1 ;; \
    esac >/machine \
    && rustup target add "$(cat /machine)-unknown-linux-gnu" \
    && if [ "$TARGETARCH" != "$BUILDARCH" ]; then \
        apt-get update && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
ENV CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc

WORKDIR /source
COPY . .
# The mounts keep the dependencies between builds. Cargo judges sources by their times, which COPY may have
# set to before the last build, hence the touch.
RUN --mount=type=cache,id=headroom-registry-$TARGETARCH,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=headroom-target-$TARGETARCH,target=/source/target,sharing=locked \
    target="$(cat /machine)-unknown-linux-gnu" \
    && touch src/lib.rs src/main.rs \
    && cargo build --release --locked --bin headroom --target "$target" \
    && cp "target/$target/release/headroom" /headroom

# The binary needs glibc, libgcc and CA certificates. This image has those, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title=headroom org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE NOTICE /usr/share/doc/headroom/
COPY --from=build /headroom /usr/local/bin/headroom
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/usr/local/bin/headroom"]
CMD ["run"]
