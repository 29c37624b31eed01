#!/usr/bin/env bash
# The body of the action in action.yml. It runs in a checkout, which may be shallow and may hold Git LFS pointers.
set -euo pipefail
export ORT_DISABLE_TELEMETRY=1

undecided=5
arguments=(--markdown "$REPORT")

if git lfs version >/dev/null 2>&1; then
  git lfs install --local >/dev/null
  git lfs pull
fi

if [ -n "$AGAINST" ]; then
  if ! git rev-parse --verify --quiet --end-of-options "$AGAINST^{commit}" >/dev/null; then
    git fetch --quiet --no-tags --depth=1 origin --end-of-options "$AGAINST"
    AGAINST=$(git rev-parse FETCH_HEAD)
  fi
  arguments+=(--against "$AGAINST")
fi

code=0
ortperf check "${arguments[@]}" -- ${SUITE:+"$SUITE"} || code=$?
echo "exit-code=$code" >>"$GITHUB_OUTPUT"
if [ -f "$REPORT" ]; then
  cat "$REPORT" >>"$GITHUB_STEP_SUMMARY"
fi

if [ "$code" = "$undecided" ] && [ "$FAIL_IF_UNDECIDED" != true ]; then
  echo "::warning::A limit was neither met nor missed. Raise max_time for it."
  exit 0
fi
exit "$code"
