# Copy to .github/workflows/data.yml. The worst findings appear in the run's summary.
name: data
on:
  pull_request: # with no `paths` filter, since a required check that is skipped blocks the merge
  push:
    branches: [main] # a pull request can restore its base branch's cache, but no other pull request's
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      # The model and the embeddings of unchanged rows carry over from run to run.
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/hf_dedup
            ~/.cache/huggingface
          key: hf-dedup-${{ github.run_id }}
          restore-keys: hf-dedup-
      # requirements.txt pins a commit, as `hf-dedup @ git+URL@COMMIT`, so verdicts change only when you upgrade.
      # The second index has PyTorch without its several GB of CUDA libraries.
      - run: pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu
      # To accept today's findings, run this once with --write-baseline accepted.json, commit that file, and add
      # --baseline accepted.json here.
      - run: >-
          hf-dedup check data/train.jsonl --against evals/benchmark.jsonl
          --max-duplicate-share 0.05 --json reports/check.json --junit reports/check.xml
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: hf-dedup
          path: reports/
