"""Label the rows of a run: the review queue, its answers, spreadsheets, and a language model as the reviewer."""
