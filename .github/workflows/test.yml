name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, ubuntu-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      - name: Let the tests make PID namespaces and a control for TIOCSTI
        if: runner.os == 'Linux'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0 dev.tty.legacy_tiocsti=1
      - name: Install what the tests drive
        run: if [ "$RUNNER_OS" = macOS ]; then brew install bash coreutils dash git-lfs go tmux uv; else sudo apt-get install -y tmux vim zsh; fi
      - run: cargo run --locked -- doctor
      - run: cargo test --locked --no-fail-fast
        if: ${{ !cancelled() }}
      - name: Real toolchains
        if: ${{ !cancelled() && runner.os == 'macOS' }}
        run: |
          cargo install --locked --debug --path . --root "$HOME/installed"
          export PATH="$HOME/installed/bin:$PATH"
          "$(brew --prefix)/bin/bash" tests/toolchains npm husky pip uv uvx virtualenv multiprocessing cargo go make
      - name: What the sandbox denied
        if: ${{ failure() && runner.os == 'macOS' }}
        run: |
          sw_vers
          cargo run --locked -- policy --seatbelt
          log show --last 30m --style compact --predicate 'sender == "Sandbox"' | tail -n 500
