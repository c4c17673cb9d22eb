"""Roles, and notes on what the sides do not record: an unusual turn order, speaker names and loss masks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.rows import cells
from hf_dedup.rows.layouts import NAMES
from hf_dedup.typing import BoolArray, IntArray

ROLES = ("system", "user", "tool", "assistant")
# A "call" is an assistant turn with a tool call. A "named" speaker has a role that `names.toml` does not list.
SPEAKERS = ("system", "user", "tool", "named", "assistant", "call")
SYSTEM, USER, TOOL, NAMED, ASSISTANT, CALL = range(len(SPEAKERS))
SIDE_BY_SPEAKER = ("context", "prompt", "prompt", "prompt", "response", "response")
ROLE_BY_NAME: dict[str, str] = {name: role for role, names in NAMES["speakers"].items() for name in names}
SPEAKER_BY_NAME = {name: SPEAKERS.index(role) for name, role in ROLE_BY_NAME.items()}

USUAL_PREDECESSORS = {
    SYSTEM: (SYSTEM,),
    USER: (SYSTEM, ASSISTANT),
    TOOL: (CALL, TOOL),
    NAMED: (SYSTEM, ASSISTANT),
    ASSISTANT: (USER, TOOL, NAMED),
    CALL: (USER, TOOL, NAMED),
}
IS_USUAL_ORDER = np.array(
    [[previous in usual for usual in USUAL_PREDECESSORS.values()] for previous in range(len(SPEAKERS))]
)


class Turn(NamedTuple):
    """A message as it is compared."""

    speaker: int
    text: str
    media: str = ""
    name: str = ""
    weight: str = ""  # empty if it is the default for the speaker


class TurnColumns(NamedTuple):
    """The attributes of many `Turn`s, as columns."""

    speakers: NDArray[np.int8]
    texts: pa.Array
    media: pa.Array
    names: pa.Array
    weights: pa.Array

    @classmethod
    def from_turns(cls, turns: list[Turn]) -> "TurnColumns":
        columns = (pa.array([turn[index] for turn in turns], cells.TEXT_TYPE) for index in range(1, len(Turn._fields)))
        return cls(np.array([turn.speaker for turn in turns], np.int8), *columns)

    def take_turns(self, indices: IntArray) -> "TurnColumns":
        return TurnColumns(self.speakers[indices], *(column.take(indices) for column in self[1:]))

    def append_turns(self, other: "TurnColumns") -> "TurnColumns":
        columns = map(pa.concat_arrays, zip(self[1:], other[1:], strict=True))
        return TurnColumns(np.append(self.speakers, other.speakers), *columns)


def build_turn_notes(turns: TurnColumns, offsets: IntArray, follows_prompt: bool) -> pa.Array:
    """Return one line per unusual turn for each chat, or "" if the sides describe the chat completely.

    Args:
        turns: The turns of all chats. Chat i has those from offsets[i] to offsets[i + 1].
        offsets: See `turns`.
        follows_prompt: The chats continue a prompt in another field, so they may begin with the assistant.
    """
    speakers, lengths = turns.speakers, np.diff(offsets)
    first_turns = offsets[:-1][lengths > 0]
    previous = np.roll(speakers, 1)
    previous[first_turns] = SYSTEM
    is_noted = ~IS_USUAL_ORDER[previous, speakers]
    if follows_prompt:
        is_noted[first_turns] &= speakers[first_turns] < ASSISTANT
    if (is_named := speakers == NAMED).any():  # without an assistant, the prompt holds all turns in order
        rows = np.repeat(np.arange(len(lengths)), lengths)
        is_all_prompt = np.isin(rows, rows[is_named]) & ~np.isin(rows, rows[speakers >= ASSISTANT])
        is_noted &= ~(is_all_prompt & (is_named | (speakers == USER)))
    shows_name = _find_distinguishing_names(turns, lengths)
    is_noted |= shows_name | np.asarray(cells.is_non_empty(turns.weights))
    if not is_noted.any():
        return cells.make_empty_texts(len(lengths))
    indices = np.flatnonzero(is_noted)
    # System turns are not numbered, because another layout keeps the system prompt in a separate field.
    turn_counts = np.append(0, np.cumsum(speakers != SYSTEM))
    numbers = turn_counts[indices] - turn_counts[offsets[np.searchsorted(offsets, indices, "right") - 1]] + 1
    columns = (
        cells.add_prefix("turn ", pa.array(numbers).cast(cells.TEXT_TYPE)),
        pa.array(SPEAKERS, cells.TEXT_TYPE).take(speakers[indices]),
        cells.clear_texts(turns.names.take(indices), ~shows_name[indices]),
        cells.add_prefix("weight ", turns.weights.take(indices)),
    )
    return cells.join_items(cells.join_columns(columns, ": ", len(indices)), np.searchsorted(indices, offsets), "\n")


def _find_distinguishing_names(turns: TurnColumns, lengths: IntArray) -> BoolArray:
    """Mark the named turns of the chats in which several names share one role."""
    if cells.is_all_empty(turns.names):
        return np.zeros(len(turns.speakers), bool)
    rows, name_ids = np.repeat(np.arange(len(lengths)), lengths), turns.names.dictionary_encode().indices.to_numpy()
    has_name, has_shared_role = pc.binary_length(turns.names).to_numpy() > 0, np.zeros(len(lengths), bool)
    for speaker in (USER, ASSISTANT):
        indices = np.flatnonzero(has_name & (turns.speakers == speaker))
        has_shared_role[rows[indices[1:]][(np.diff(rows[indices]) == 0) & (np.diff(name_ids[indices]) != 0)]] = True
    shows_name: BoolArray = has_name & has_shared_role[rows]
    return shows_name
