"""Flatten a benchmark that nests several questions in each row, as SQuAD's JSON file does."""

from collections.abc import Iterator

import pyarrow as pa

from hf_dedup.io.conversion import to_records
from hf_dedup.io.values import JSON, to_table
from hf_dedup.typing import Record

QUESTION_KEYS = {"question", "query", "问题"}
PROMPT_KEYS = {*QUESTION_KEYS, "prompt", "instruction", "problem", "messages", "conversations", "turns"}


def flatten_questions(table: pa.Table) -> pa.Table:
    """Return one row for each question, with the fields of the objects around it. A flat `table` is returned as is.

    >>> table = to_table([{"context": "Owls hunt.", "qas": [{"question": "Who?"}, {"question": "What?"}]}])
    >>> flatten_questions(table).to_pydict()
    {'context': ['Owls hunt.', 'Owls hunt.'], 'question': ['Who?', 'What?']}
    """
    is_nested = any(pa.types.is_nested(field.type) or field.type == JSON for field in table.schema)
    if not is_nested or any(name.lower() in PROMPT_KEYS for name in table.column_names):
        return table
    records = to_records(table)
    questions = [list(_iter_questions(record)) for record in records]
    if all(len(rows) == 0 for rows in questions):
        return table
    return to_table([row for record, rows in zip(records, questions, strict=True) for row in rows or [record]])


def _iter_questions(record: Record) -> Iterator[Record]:
    if any(key.lower() in QUESTION_KEYS and isinstance(value, str) for key, value in record.items()):
        yield record
        return
    scalars = {key: value for key, value in record.items() if not isinstance(value, list | dict)}
    if isinstance(questions := record.get("questions"), list) and all(isinstance(text, str) for text in questions):
        # Parallel lists, as in RACE: questions, options and answers.
        lists = {
            key: value for key, value in record.items() if isinstance(value, list) and len(value) == len(questions)
        }
        for index in range(len(questions)):
            fields = {key: values[index] for key, values in lists.items()}
            yield scalars | {"question": fields.pop("questions")} | fields
        return
    for value in record.values():
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, dict):
                yield from (scalars | row for row in _iter_questions(child))
