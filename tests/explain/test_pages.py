from hf_dedup.explain import pages


def test_a_page_is_rendered_although_the_cache_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "get_cache_directory", lambda: tmp_path / "cache")
    (tmp_path / "page.html").write_text("{{ text }}")
    environment = pages.create_environment(tmp_path, autoescape=True)
    (tmp_path / "cache" / "templates").rmdir()
    assert environment.get_template("page.html").render(text="<b>") == "&lt;b&gt;"


def test_a_damaged_cache_file_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "get_cache_directory", lambda: tmp_path / "cache")
    (tmp_path / "page.html").write_text("{{ text }}")
    pages.create_environment(tmp_path).get_template("page.html")
    [cache_file] = (tmp_path / "cache" / "templates").iterdir()
    content = cache_file.read_bytes()
    for damaged in (content[:10], content[:-40] + bytes(40)):
        cache_file.write_bytes(damaged)
        assert pages.create_environment(tmp_path).get_template("page.html").render(text="a") == "a"
        assert cache_file.read_bytes() != damaged
