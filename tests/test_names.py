import hf_dedup


def test_every_public_name_is_listed_for_completion_and_can_be_imported():
    assert {"clean", "add_fingerprint", "Index"} <= set(dir(hf_dedup))
    for name in set(dir(hf_dedup)) - {"__version__"}:
        assert getattr(hf_dedup, name).__name__ == name
