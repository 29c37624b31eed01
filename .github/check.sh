#!/usr/bin/env bash
# The body of the action in action.yml. It runs in a checkout, which may be shallow and may hold Git LFS pointers.
set -euo pipefail
export ORT_DISABLE_TELEMETRY=1

readonly EXIT_UNDECIDED=5
readonly DEEPENING_STEPS=(1 10 100 1000) # The commits to add to a shallow clone, until a revision is within reach.

has_commit() {
  git rev-parse --verify --quiet --end-of-options "$1^{commit}" >/dev/null
}

is_shallow() {
  [ "$(git rev-parse --is-shallow-repository)" = true ]
}

fetch() {
  git fetch --quiet --no-tags --no-recurse-submodules "$@"
}

# The parents are read from the commit itself, since a shallow clone hides them from other commands.
head_is_merge_of_pull_request() {
  local second_parent
  second_parent=$(git cat-file commit HEAD | sed -n '1,/^$/s/^parent //p' | sed -n 2p)
  [ -n "$second_parent" ] && [ "$second_parent" = "${PULL_REQUEST_HEAD:-}" ]
}

# Fetches a branch, a tag or a commit, and sets `fetched` to the commit.
fetch_from_origin() {
  local name=$1
  local depth=()
  if is_shallow; then
    # To fetch a commit that is already here at depth 1 would cut off the history behind it.
    fetched=$(git ls-remote origin "refs/heads/$name" | cut -f 1)
    if [ -n "$fetched" ] && has_commit "$fetched"; then
      return
    fi
    depth=(--depth=1)
  fi
  if ! fetch ${depth[@]+"${depth[@]}"} --end-of-options origin "$name"; then
    echo "::error::The revision '$name' cannot be fetched from origin. Check the input 'against'."
    exit 1
  fi
  fetched=$(git rev-parse "FETCH_HEAD^{commit}")
}

# Brings AGAINST into the clone. Where the clone lacks its name, AGAINST then starts from a commit's id.
fetch_against() {
  local start=${AGAINST%%[~^]*}
  local ancestry=${AGAINST#"$start"} # Such as ~1.
  local step
  if ! has_commit "$start"; then
    fetch_from_origin "${start#origin/}"
    start=$fetched
    AGAINST=$start$ancestry
  fi
  for step in "${DEEPENING_STEPS[@]}"; do
    if has_commit "$AGAINST" || ! is_shallow; then
      return
    fi
    fetch --deepen="$step" origin "$(git rev-parse --verify --end-of-options "$start^{commit}")"
  done
}

read_outcome() {
  python - "$1" <<'PYTHON'
import json, sys

try:
    with open(sys.argv[1], encoding="utf-8") as file:
        print(json.load(file)["summary"].get("outcome") or "", end="")
except (OSError, ValueError, KeyError):
    print("error", end="")
PYTHON
}

only_needs_time() {
  python - "$1" <<'PYTHON'
import json, sys

with open(sys.argv[1], encoding="utf-8") as file:
    checks = json.load(file)["summary"].get("checks", [])
sys.exit(any(check["outcome"] == "undecided" and not check["needs_time"] for check in checks))
PYTHON
}

outcome=error # It stands if the script ends before there is a result.
scratch=$(mktemp -d)
trap 'echo "outcome=$outcome" >>"$GITHUB_OUTPUT"; rm -rf "$scratch"' EXIT

rm -f -- "$REPORT" # An earlier step's report must not pass for this one's.
arguments=(--markdown "$REPORT" --json "$scratch/result.json")

if git lfs version >/dev/null 2>&1; then
  git lfs install --local --skip-repo >/dev/null # Its hooks would clash with the repository's own.
  git lfs pull
fi

if [ -n "$AGAINST" ]; then
  # The event's base can be older than what was merged. The base branch's own changes would then count as the request's.
  if [ "$AGAINST" = "${PULL_REQUEST_BASE:-}" ] && head_is_merge_of_pull_request; then
    AGAINST=HEAD^1
    fetch_against
    AGAINST=$(git rev-parse "$AGAINST")
  else
    fetch_against
  fi
  arguments+=(--against "$AGAINST")
fi

code=0
ortperf check "${arguments[@]}" -- ${SUITE:+"$SUITE"} || code=$?
echo "exit-code=$code" >>"$GITHUB_OUTPUT"
outcome=$(read_outcome "$scratch/result.json")
if [ -f "$REPORT" ]; then
  cat -- "$REPORT" >>"$GITHUB_STEP_SUMMARY"
fi

# A noisy runner is only a warning. What could not be checked at all fails the job.
# With another exit code, something failed after the result was saved.
if [ "$outcome" = undecided ] && [ "$code" = "$EXIT_UNDECIDED" ] && [ "$FAIL_IF_UNDECIDED" != true ] &&
  only_needs_time "$scratch/result.json"; then
  echo "::warning::A limit was neither met nor missed. The report in the job's summary says what would decide it."
  exit 0
fi
exit "$code"
