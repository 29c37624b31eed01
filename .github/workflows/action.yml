name: action

on:
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --quiet onnx && python examples/make_model.py build/demo.onnx
      - id: ortperf
        uses: ./
        with:
          file: examples/ortperf.toml
      # Git ignores the demo model, so there is no old version to hold it to.
      - run: test "$OUTCOME" = undecided
        env:
          OUTCOME: ${{ steps.ortperf.outputs.outcome }}
