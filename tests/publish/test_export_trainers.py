"""TRL's trainers take one step on the exports, with a tiny randomly initialized model."""

import math
from copy import deepcopy
from importlib.resources import files

import pytest
from datasets import load_dataset

from hf_dedup import clean

CALL = '{"name": "get_tide", "arguments": {"port": "Hull"}}'
TOOL_TURNS = [("human", "Tide in Hull?"), ("function_call", CALL), ("observation", "rising"), ("gpt", "It rises.")]
SOURCES = {
    "alpaca": [{"instruction": "Add 2 and 3.", "reasoning": "Count on.", "output": "5"}],
    "tools": [
        {
            "conversations": [{"from": role, "value": text} for role, text in TOOL_TURNS],
            "tools": '[{"name": "get_tide", "parameters": {"type": "object"}}]',
        }
    ],
    "pairs": [
        {"prompt": f"Name {kind}.", "chosen": name, "rejected": "Brick."}
        for kind, name in (("a fish", "Cod."), ("a tree", "Oak."))
    ],
}


@pytest.fixture(scope="module")
def tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {byte: index for index, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    template = (files("trl") / "chat_templates" / "qwen2_5.jinja").read_text(encoding="utf-8")  # has no reasoning key
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<pad>", chat_template=template
    )


@pytest.mark.parametrize(
    ("trainer_name", "layout", "file_name", "expected_texts"),
    [
        ("SFT", "messages", "train.parquet", ["Count on.", CALL, "<tool_response>\nrising", '"parameters"', "Cod."]),
        ("DPO", "preference", "train.jsonl", ["Name a fish.", "Cod.", "Brick."]),
        ("KTO", "kto", "train.jsonl", ["Name a fish.", "Cod.", "Brick."]),
    ],
)
def test_a_trainer_takes_a_step(tokenizer, tmp_path, trainer_name, layout, file_name, expected_texts):
    import trl
    from transformers import LlamaConfig, LlamaForCausalLM

    path = tmp_path / file_name
    clean(SOURCES, layers=["exact"]).export(path, layout=layout)
    dataset = load_dataset("parquet" if path.suffix == ".parquet" else "json", data_files=str(path), cache_dir=tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    initial_model = deepcopy(model)
    arguments = getattr(trl, f"{trainer_name}Config")(
        tmp_path, max_steps=1, learning_rate=0.1, use_cpu=True, bf16=False, report_to="none", save_strategy="no"
    )
    reference = {} if trainer_name == "SFT" else {"ref_model": deepcopy(model)}
    trainer = getattr(trl, f"{trainer_name}Trainer")(
        model, args=arguments, train_dataset=dataset["train"], processing_class=tokenizer, **reference
    )
    token_columns = [name for name in trainer.train_dataset.column_names if name.endswith("_ids")]
    seen_text = "".join(tokenizer.decode(row[name]) for row in trainer.train_dataset for name in token_columns)
    assert [text for text in expected_texts if text not in seen_text] == []
    assert math.isfinite(trainer.train().training_loss)
    assert not model.lm_head.weight.equal(initial_model.lm_head.weight)
