"""Functions for `Dataset.map(..., batched=True)` and `Dataset.filter`, and indexes on the columns that they add.

The functions hold only settings and content hashes. So they can be pickled, give the same values for any batch size and
`num_proc`, and hit the `datasets` cache until a setting, a word list, the model or this package changes.
"""
