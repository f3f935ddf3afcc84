name: Set up fenced
description: Builds fenced at this action's version, and puts `fenced` and `fenced-shell` on PATH.
runs:
  using: composite
  steps:
    - id: source
      run: '"$GITHUB_ACTION_PATH/.github/set-up" key >>"$GITHUB_OUTPUT"'
      shell: bash
    - uses: actions/cache@v4
      id: cache
      with:
        path: ${{ runner.tool_cache }}/fenced
        key: fenced-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.key }}
    - if: steps.cache.outputs.cache-hit != 'true'
      run: '"$GITHUB_ACTION_PATH/.github/set-up" build "$RUNNER_TOOL_CACHE/fenced"'
      shell: bash
    - run: echo "$RUNNER_TOOL_CACHE/fenced/bin" >>"$GITHUB_PATH"
      shell: bash
