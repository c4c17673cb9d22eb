"""Train the pair head and the courtesy classifier of one default encoder, and write them into the package.

    python benchmarks/fit_pair_head.py DATA english|multilingual [--leave-out SOURCE,SOURCE ...]

DATA/pairs/fit holds *.jsonl.gz files of {"a", "b", "same"}, and DATA/corpora holds alpaca_en and alpaca_zh. For each
--leave-out, a further head is trained for half the steps without those sources, evaluated on their validation pairs and
discarded. The encoder is frozen, and its states come from the back end that users run. One head takes about ten
minutes on one core.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from fit_pair_examples import (
    detect_language,
    generate_edits,
    list_courtesy_examples,
    read_instructions,
    read_labelled_pairs,
)
from safetensors.numpy import load_file, save_file
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, load_encoder
from hf_dedup.encoders.sources import locate_model
from hf_dedup.encoders.token_states import create_token_state_encoder
from hf_dedup.scoring import pair_head
from hf_dedup.scoring.courtesy import MIN_COURTESY_LOGIT
from hf_dedup.scoring.pair_scorer import HEAD_LAYERS, MAX_TOKENS, get_head_path, get_padded_width, pad_texts

MODELS = {"english": ENGLISH, "multilingual": MULTILINGUAL}
EDIT_COUNTS = {ENGLISH: {"en": 28_000}, MULTILINGUAL: {"en": 9000, "zh": 26_000}}
PROJECTION_WIDTH, HIDDEN_WIDTH = 40, 56
BATCH_PAIRS = 48
STEPS = 4000
STATE_DROPOUT = 0.1
EDIT_SHARE = 0.5  # of the training samples
EDIT_WEIGHTS = (0.15, 1.0)  # of an edited sentence in the loss of each of pair_head.OUTPUTS


class EncodedPairs:
    """The examples that fit MAX_TOKENS, with the token states of their texts."""

    def __init__(self, token_encoder, examples):
        texts = {}
        pairs = np.array([[texts.setdefault(text, len(texts)) for text in example[:2]] for example in examples])
        token_ids = token_encoder.tokenizer.encode_texts(list(texts))
        lengths = np.array([len(ids) for ids in token_ids])[pairs].max(axis=1)
        fits = lengths <= MAX_TOKENS
        self.encoded = token_encoder.encode_ids([ids[:MAX_TOKENS] for ids in token_ids])
        self.pairs, self.widths, self.layer_count = (
            pairs[fits],
            get_padded_width(lengths[fits]),
            len(token_encoder.layers),
        )
        self.same, self.sources, self.is_validation = (
            np.array(column)[fits] for column in list(zip(*examples, strict=True))[2:]
        )
        self.is_edit = np.char.startswith(self.sources, "edit/")
        self.origins = np.char.replace(self.sources, "edit/", "")  # an edit is left out with the source it derives from

    def split_batches(self, indices):
        """Split `indices` into batches of similar width."""
        indices = indices[np.argsort(self.widths[indices], kind="stable")]
        return np.split(indices, range(BATCH_PAIRS, len(indices), BATCH_PAIRS))

    def compute_logits(self, weights, batch):
        sides = [pad_texts(self.encoded, texts, self.widths[batch].max()) for texts in self.pairs[batch].T]
        a, b = (pair_head.TokenBatch(torch.from_numpy(ids), torch.from_numpy(states).float()) for ids, states in sides)
        return pair_head.compute_logits(torch, weights, a, b, self.layer_count)


def create_weights(shapes):
    torch.manual_seed(0)
    weights = {}
    for name, (inputs, outputs) in shapes.items():
        weights[f"{name}.weight"] = torch.randn(inputs, outputs) / inputs**0.5
        weights[f"{name}.bias"] = torch.zeros(outputs)
    return {name: tensor.requires_grad_() for name, tensor in weights.items()}


def train_head(data, is_training, steps=STEPS):
    """Return the head's weights. A labelled source is sampled in proportion to the square root of its size."""
    weights = create_weights({
        "projection": (data.encoded.states.shape[1], PROJECTION_WIDTH),
        "token": (data.layer_count + pair_head.MATCH_FEATURE_COUNT + 3 * PROJECTION_WIDTH, HIDDEN_WIDTH),
        **dict.fromkeys(pair_head.CONVOLUTIONS, (3 * HIDDEN_WIDTH, HIDDEN_WIDTH)),
        "pair": (6 * HIDDEN_WIDTH, HIDDEN_WIDTH),
        "output": (HIDDEN_WIDTH, len(pair_head.OUTPUTS)),
    })  # fmt: skip
    weights["projection.weight"].data *= 4  # its inputs are unit vectors
    _, source_codes, source_sizes = np.unique(data.sources, return_inverse=True, return_counts=True)
    labelled, edited = (is_training & ~data.is_edit) * source_sizes[source_codes] ** -0.5, is_training & data.is_edit
    frequencies = (1 - EDIT_SHARE) * labelled / labelled.sum() + EDIT_SHARE * edited / edited.sum()
    rng = np.random.default_rng(0)
    batches = data.split_batches(rng.choice(len(frequencies), steps * BATCH_PAIRS, p=frequencies))
    loss_weights = torch.from_numpy(np.where(data.is_edit[:, None], EDIT_WEIGHTS, 1)).float()
    targets = torch.from_numpy(0.01 + 0.98 * data.same).float()[:, None].expand_as(loss_weights)
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps, pct_start=0.1)
    for batch in (batches[index] for index in rng.permutation(steps)):
        projection = weights["projection.weight"]  # dropout on its rows is far cheaper than on the states
        dropped = {"projection.weight": projection * functional.dropout(torch.ones(len(projection), 1), STATE_DROPOUT)}
        logits = data.compute_logits(weights | dropped, batch)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, targets[batch], loss_weights[batch]).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        schedule.step()
    return weights


@torch.no_grad()
def print_head_quality(title, data, weights, mask):
    """Print the AUC of both outputs for each labelled source in `mask`, and for the edits together."""
    logits = np.empty((len(mask), len(pair_head.OUTPUTS)))
    for batch in data.split_batches(np.flatnonzero(mask)):
        logits[batch] = data.compute_logits(weights, batch).numpy()
    sources = np.where(data.is_edit, "edits", data.sources)
    for source in np.unique(sources[mask]):
        selected = mask & (sources == source)
        aucs = (f"{roc_auc_score(data.same[selected], output):.3f}" for output in logits[selected].T)
        print(title, source, selected.sum(), *aucs, flush=True)


def train_courtesy_classifier(vectors, labels, sources):
    """Return the classifier's weights. The listed and the joined phrases weigh 1 each, and the corpus fragments 3."""
    weights = create_weights({"courtesy_hidden": (vectors.shape[1], 32), "courtesy_output": (32, 1)})
    _, codes, sizes = np.unique(sources, return_inverse=True, return_counts=True)
    frequencies = np.where(sources == "corpus", 3, 1) / sizes[codes]
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=1500)
    for batch in np.random.default_rng(0).choice(len(labels), (1500, 256), p=frequencies / frequencies.sum()):
        noisy = torch.from_numpy(vectors[batch]) + 0.025 * torch.randn(len(batch), vectors.shape[1])
        optimizer.zero_grad()
        logits = pair_head.compute_courtesy_logits(weights, noisy)
        functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(labels[batch]).float()).backward()
        optimizer.step()
        schedule.step()
    return weights


def fit_courtesy_classifier(encoder, examples):
    """Print the share of held-out phrases that are classified as courtesy, and return weights fitted on all phrases."""
    texts, _, labels, sources, is_held_out = map(np.array, zip(*examples, strict=True))
    vectors = encoder.encode(texts.tolist())
    weights = train_courtesy_classifier(vectors[~is_held_out], labels[~is_held_out], sources[~is_held_out])
    is_courtesy = (pair_head.compute_courtesy_logits(weights, torch.from_numpy(vectors)) >= MIN_COURTESY_LOGIT).numpy()
    for source, label in sorted(set(zip(sources, labels, strict=True))):
        selected = is_held_out & (sources == source) & (labels == label)
        print("held-out", source, ("content", "courtesy")[label], selected.sum(), f"{is_courtesy[selected].mean():.3f}")
    return train_courtesy_classifier(vectors, labels, sources)


def embed_words(model, words):
    """Return the centred mean of each word's input embeddings."""
    table = load_file(locate_model(model).directory / "model.safetensors")["embeddings.word_embeddings.weight"]
    token_ids = load_encoder(model).implementation.tokenizer.encode_texts(words)
    vectors = np.stack([table[ids[1:-1] or ids].mean(axis=0) for ids in token_ids])
    vectors -= vectors.mean(axis=0)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def build_examples(data_directory, model):
    """Return the examples for the head, and those for the courtesy classifier."""
    labelled = read_labelled_pairs(data_directory / "pairs/fit")
    pairs, phrases = [example for example in labelled if detect_language(example.a) in EDIT_COUNTS[model]], []
    for language, count in EDIT_COUNTS[model].items():
        instructions = read_instructions(data_directory / "corpora", language)
        embed = partial(embed_words, ENGLISH if language == "en" else MULTILINGUAL)
        pairs += generate_edits(language, labelled, instructions, embed, count)
        phrases += list_courtesy_examples(language, instructions)
    return pairs, phrases


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--leave-out", nargs="*", default=[])
    arguments = parser.parse_args()
    model = MODELS[arguments.model]
    encoder = load_encoder(model)
    pairs, phrases = build_examples(arguments.data, model)
    data = EncodedPairs(create_token_state_encoder(encoder, HEAD_LAYERS[model]), pairs)
    weights = train_head(data, ~data.is_validation)
    print_head_quality("validation", data, weights, data.is_validation)
    weights |= fit_courtesy_classifier(encoder, phrases)
    save_file({name: tensor.detach().half().numpy() for name, tensor in weights.items()}, get_head_path(model))
    for sources in arguments.leave_out:
        is_left_out = np.isin(data.origins, sources.split(","))
        weights = train_head(data, ~data.is_validation & ~is_left_out, STEPS // 2)
        print_head_quality("left out", data, weights, is_left_out & data.is_validation & ~data.is_edit)


if __name__ == "__main__":
    main()
