"""The models that have been measured. Each has a card in `model_cards/`."""

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
STATIC = "static"  # one vector for each token, distilled from MULTILINGUAL

PROBE = "How long is a vector? 向量有多长？"  # the test input for a newly loaded model

# The minimum cosine of a candidate pair. Any other model takes its threshold from the data.
FITTED_THRESHOLD = 0.8  # of the models that the pair score was fitted on; other models' cosines are rescaled
THRESHOLDS = {ENGLISH: FITTED_THRESHOLD, MULTILINGUAL: FITTED_THRESHOLD, STATIC: 0.88}
