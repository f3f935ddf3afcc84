name: Set up fenced
description: Builds fenced at this action's version, and puts `fenced` and `fenced-shell` on PATH.
runs:
  using: composite
  steps:
    - uses: actions/cache@v4
      id: cache
      with:
        path: ${{ runner.tool_cache }}/fenced
        key: fenced-${{ runner.os }}-${{ runner.arch }}-${{ github.action_ref || github.sha }}
    - if: steps.cache.outputs.cache-hit != 'true'
      run: cargo install --locked --force --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TOOL_CACHE/fenced"
      shell: bash
    - run: echo "$RUNNER_TOOL_CACHE/fenced/bin" >>"$GITHUB_PATH"
      shell: bash
