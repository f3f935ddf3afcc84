name: Set up fenced
description: Builds fenced at this action's version, puts `fenced` and `fenced-shell` on PATH, and sets their policy for the rest of the job.
inputs:
  trust-ref:
    description: The commit, tag or branch whose fenced.toml is the approved policy. It needs a checkout before this step.
  profile:
    description: A built-in profile such as strict, or a [profile.NAME] table of fenced.toml.
  audit:
    description: With true, nothing is fenced, and what would have been blocked is reported.
  on-block:
    description: warn, fail or stop.
  report:
    description: A file, or with a slash at its end a folder that gets one report for each step.
  timeout:
    description: How long each fenced command may take, such as 10m.
runs:
  using: composite
  steps:
    - id: source
      run: '"$GITHUB_ACTION_PATH/.github/set-up" key >>"$GITHUB_OUTPUT"'
      shell: bash
    - uses: actions/cache@v4
      id: cache
      with:
        path: ~/.local/lib/fenced-action/bin
        key: fenced-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.key }}
    - if: steps.cache.outputs.cache-hit != 'true'
      run: '"$GITHUB_ACTION_PATH/.github/set-up" build ~/.local/lib/fenced-action'
      shell: bash
    - run: '"$GITHUB_ACTION_PATH/.github/set-up" apply ~/.local/lib/fenced-action'
      shell: bash
      env:
        INPUT_AUDIT: ${{ inputs.audit }}
        INPUT_ON_BLOCK: ${{ inputs.on-block }}
        INPUT_PROFILE: ${{ inputs.profile }}
        INPUT_REPORT: ${{ inputs.report }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_TRUST_REF: ${{ inputs.trust-ref }}
