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
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      - name: Let the tests make PID namespaces and a control for TIOCSTI
        if: runner.os == 'Linux'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0 dev.tty.legacy_tiocsti=1
      - name: Install what the tests drive
        run: if [ "$RUNNER_OS" = macOS ]; then brew install coreutils dash tmux; else sudo apt-get install -y tmux vim zsh; fi
      - run: cargo run --locked -- doctor
      - run: cargo test --locked --no-fail-fast
        if: ${{ !cancelled() }}
