# layad on the CPU. See docs/gpu.md for both images.
#   docker build -t layad . && docker run -p 127.0.0.1:8000:8000 -v layad:/data layad

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin layad

FROM debian:bookworm-slim
# Unpinned, because Debian keeps only the newest version of a package.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data --no-create-home layad \
    && install -d -o layad -g layad /data
COPY --from=build /src/target/release/layad /usr/local/bin/layad
USER 10001:10001
ENV LAYA_HOST=0.0.0.0 LAYA_PORT=8000 \
    HF_HOME=/data/huggingface XDG_CACHE_HOME=/data/cache XDG_STATE_HOME=/data/state
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The first start downloads the weights.
HEALTHCHECK --start-period=15m --interval=10s \
    CMD ["sh", "-c", "curl -fsS --noproxy '*' \"http://127.0.0.1:$LAYA_PORT/health\" || exit 1"]
ENTRYPOINT ["layad"]
CMD ["serve"]
