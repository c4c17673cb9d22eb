"""The example layer of docs/architecture.md."""

from hf_dedup.layers.keyed import KeyedLayer


class LastWordsLayer(KeyedLayer):
    name = "last_words"

    def compute_keys(self, texts):
        return [" ".join(text.lower().split()[-2:]) for text in texts]
