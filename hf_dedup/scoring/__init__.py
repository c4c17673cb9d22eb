"""The evidence, score and verdict of a pair of rows, and the verdicts of rows that follow from them."""
