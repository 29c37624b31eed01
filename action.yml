name: ortperf check
description: Hold ONNX models to their budgets, and compare each with its version on the base branch.

inputs:
  file:
    description: The suite. By default ortperf.toml, or pyproject.toml.
    default: ""
  against:
    description: >-
      The revision to compare with, such as main, origin/main or HEAD~1. It is fetched if need be. By default the
      base of the pull request, if there is one: the first parent of its merge commit. If empty, nothing is compared.
    default: ${{ github.event.pull_request.base.sha }}
  extras:
    description: The extras of ortperf to install.
    default: cpu,data,hub
  fail-if-undecided:
    description: >-
      Whether a limit that was measured, but neither shown to be met nor missed, fails the job. One that could not be
      checked at all always does.
    default: "false"
  report:
    description: The Markdown file to write. It is also added to the job's summary.
    default: ortperf.md

outputs:
  exit-code:
    description: What ortperf check exited with.
    value: ${{ steps.check.outputs.exit-code }}
  outcome:
    description: One of pass, fail, undecided, incomplete and error. Empty if the result has no outcome.
    value: ${{ steps.check.outputs.outcome }}

runs:
  using: composite
  steps:
    - shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: python -m pip install --quiet "${GITHUB_ACTION_PATH}[$EXTRAS]"
    - id: check
      shell: bash
      env:
        SUITE: ${{ inputs.file }}
        AGAINST: ${{ inputs.against }}
        PULL_REQUEST_BASE: ${{ github.event.pull_request.base.sha }}
        PULL_REQUEST_HEAD: ${{ github.event.pull_request.head.sha }}
        FAIL_IF_UNDECIDED: ${{ inputs.fail-if-undecided }}
        REPORT: ${{ inputs.report }}
      run: bash "$GITHUB_ACTION_PATH/.github/check.sh"
