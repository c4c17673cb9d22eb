# Copy to .pre-commit-config.yaml. It runs the hf-dedup that is installed beside your other tools.
repos:
  - repo: local
    hooks:
      - id: hf-dedup-check
        name: hf-dedup check
        entry: hf-dedup check
        # Without the semantic layer no model is loaded, so a commit takes seconds. Leave rewordings to CI.
        # Add `--baseline, accepted.json` if CI has one.
        args: [data/train.jsonl, --against, evals/benchmark.jsonl, --layers, "exact,near"]
        language: system
        pass_filenames: false
        files: ^(data|evals)/
