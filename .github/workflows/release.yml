# A tag such as v0.1.0 builds the binaries and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    strategy:
      matrix:
        include:
          # The oldest runners, so that the binaries need only an old glibc.
          - {name: linux-x86_64, os: ubuntu-22.04}
          - {name: linux-aarch64, os: ubuntu-22.04-arm}
          - {name: linux-x86_64-cuda, os: ubuntu-24.04, cuda: true}
          - {name: macos-aarch64-metal, os: macos-15}
          - {name: windows-x86_64, os: windows-2022, suffix: .exe}
    runs-on: ${{ matrix.os }}
    env:
      BINARY: target/release/layad${{ matrix.suffix }}
      NAME: layad-${{ github.ref_name }}-${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - name: Build, and check the version and one answer
        if: ${{ !matrix.cuda }}
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked
          test "$("$BINARY" --version)" = "layad ${GITHUB_REF_NAME#v}"
          "$BINARY" ask --repo tiny --state 'The site is down' --question 'Is it urgent?'
      - name: Build with CUDA
        if: matrix.cuda
        run: |
          docker build --file Dockerfile.cuda --target build --tag layad-build .
          mkdir -p target/release
          docker cp "$(docker create layad-build):/src/$BINARY" "$BINARY"
      - name: Pack
        run: |
          mkdir "$NAME"
          cp -R "$BINARY" LICENSE README.md deploy docs "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: ${{ env.NAME }}.tar.gz
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum layad-*.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes layad-*.tar.gz SHA256SUMS
