- id: hf-dedup-check
  name: hf-dedup check
  description: Fail when training data leaks a benchmark. Name the data and the references in `args`.
  entry: hf-dedup check
  language: python
  # Duplicates and the baseline need the whole data set, not only the files that changed.
  pass_filenames: false
  files: (?i)\.(jsonl?|ndjson|csv|tsv|txt|xls[xm]|parquet|arrow|feather)(\.(gz|gzip|zst|zstd|bz2|xz))?$
