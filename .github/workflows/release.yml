name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { system: linux-x64, runner: ubuntu-24.04 }
          - { system: linux-arm64, runner: ubuntu-24.04-arm }
          - { system: darwin-x64, runner: macos-15-intel }
          - { system: darwin-arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: cargo install --locked --path . --root out
      - run: out/bin/fenced doctor
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}
          path: out/bin

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v4
        with:
          path: native
      - name: Pack
        run: |
          chmod +x native/*/*
          fenced=native/linux-x64/fenced
          [ "$($fenced --version)" = "fenced ${GITHUB_REF_NAME#v}" ]
          mkdir extras
          cp LICENSE-* README.md extras
          $fenced --generate man >extras/fenced.1
          for shell in bash fish zsh; do $fenced --generate "$shell" >"extras/fenced.$shell"; done
          for folder in native/*; do
            tar -czf "fenced-$GITHUB_REF_NAME-${folder#*/}.tar.gz" -C "$folder" . -C "$PWD/extras" .
          done
          npm/pack native
          sha256sum fenced-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes fenced-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
