from hf_dedup import Index, Result

LEXICAL = {"layers": ["exact", "near"]}
RESPONSES = ["The barn owl hunts at night.", "A snowy one lives in the Arctic.", "Tawny.", "Try Athene noctua."]
OWL_ROWS = [{"prompt": "Name an owl.", "response": response} for response in RESPONSES]
LAKE_ROW = {"prompt": "How deep is Lake Baikal?", "response": "About 1,640 metres."}


def get_groups(result):
    return [(row["group_id"], row["group_size"]) for row in result.run.scores.to_pylist()]


def test_group_keeps_its_id_and_grows_over_batches(tmp_path):
    index = Index(tmp_path / "index")
    assert get_groups(index.add([LAKE_ROW, OWL_ROWS[0]], batch="a", **LEXICAL)) == [(0, 1), (1, 1)]
    assert get_groups(index.add(OWL_ROWS[1:3], batch="b")) == [(1, 3), (1, 3)]
    result = index.add([{"prompt": "Name a fish.", "response": "Cod."}, OWL_ROWS[3]], batch="c")
    assert get_groups(result) == [(4, 1), (1, 4)]
    assert (result.scored[1]["verdict"], result.scored[1]["match_source"]) == ("keep", "index:a")
    assert get_groups(index.add(OWL_ROWS[1:3], batch="b")) == [(1, 3), (1, 3)]
    result.save(tmp_path / "out")
    assert len(Result.load(tmp_path / "out").select(size=1).kept) == 1


def test_group_keeps_its_id_after_its_first_row_is_removed(tmp_path):
    index = Index(tmp_path)
    index.add(OWL_ROWS[:3], batch="a", **LEXICAL)
    index.remove(ids=["a:0", "a:2"])
    assert get_groups(index.check(OWL_ROWS[3:])) == [(0, 2)]


def test_stored_members_count_towards_max_per_group(tmp_path):
    results = [Index(tmp_path).add([row], batch=str(n), max_per_group=2, **LEXICAL) for n, row in enumerate(OWL_ROWS)]
    assert [len(result.kept) for result in results] == [1, 1, 0, 0]
    assert (results[3].removed[0]["reason"], results[3].removed[0]["match_source"]) == ("redundant", "index:0")
