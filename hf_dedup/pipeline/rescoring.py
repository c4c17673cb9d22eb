"""Evidence for looser guards than a run's own. The encoder does not read the pairs that a run's guards block."""

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus
from hf_dedup.encoders import ENGLISH, MULTILINGUAL, STATIC
from hf_dedup.encoders.lazy_encoder import LazyEncoder
from hf_dedup.layers.partition import Partition
from hf_dedup.layers.search import compute_pair_evidence
from hf_dedup.run import Run
from hf_dedup.scoring.changes import MAX_DROPPABLE_DIFFERENCE
from hf_dedup.settings import Settings


def rescore_guarded_pairs(run: Run, settings: Settings) -> pa.Table:
    """Return `run.pairs` with new evidence on the pairs that the run's guards block and `settings.guards` allows.

    Only the text of those pairs is encoded. The pairs are unchanged if the run has only the name of a custom model,
    since a name in a stored run must not import code. Call `decide_pairs` on the result.
    """
    pairs, differences = run.pairs, run.pairs["difference"].to_numpy()
    is_admitted = differences > MAX_DROPPABLE_DIFFERENCE[run.settings.guards]
    is_admitted &= differences <= MAX_DROPPABLE_DIFFERENCE[settings.guards]
    is_admitted &= ~np.isnan(pairs["semantic_similarity"].to_numpy())
    model = run.settings.model or run.profile.model
    is_loadable = model in (ENGLISH, MULTILINGUAL, STATIC) if isinstance(model, str) else True
    # Runs before 0.3.0 have no `change` column, and their encoder read every pair.
    if not (is_admitted.any() and model and is_loadable and "change" in pairs.column_names):
        return pairs
    table = Partition(Corpus.from_run(run), settings).compared_sides.append_column("embedding", run.scores["embedding"])
    admitted, encoder = pairs.filter(is_admitted), LazyEncoder(model, settings.device, settings.model_prompt)
    rows = np.stack([admitted[name].to_numpy() for name in ("row", "match")])
    evidence = compute_pair_evidence(settings, run.profile, encoder, table, rows).drop_columns("skeleton_similarity")
    columns = [(evidence if name in evidence.column_names else admitted)[name] for name in pairs.column_names]
    combined = pa.concat_tables([pairs.filter(~is_admitted), pa.table(columns, schema=pairs.schema)])
    return combined.take(np.argsort(np.argsort(is_admitted, kind="stable")))
