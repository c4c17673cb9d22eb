import re

import pytest

from hf_dedup import DedupError, clean

ADVERTS = {
    "Write to li.wei+shop@mail.example.com for a quote.": "email",
    "订餐请联系王先生138 0013 8000": "mobile_cn",
    "手机：１３８００１３８０００。": "mobile_cn",
    "Call us at +1 (202) 555-0143 today": "phone",
    "客服电话：010-55501234": "phone",
    "想要优惠加微信：shop_0001": "messenger",
    "有意者加QQ12345678": "messenger",
    "扫码领取红包": "advert_zh",
    "Use code SPRING for 20% off!": "advert_en",
}
ORDINARY = [
    "The product is 13800138000, since 138 × 100001000 gives it.",
    "订单号13800138000的饭还没到",
    "The war lasted from 1914-1918, and the call came in 1916.",
    "Decorate it with @functools.cache, then compute a@b.",
    "微信支付很方便，QQ音乐也不错",
    "WeChat had 1300000000 users",
    "打电话问了三次，等了120分钟",
    "How do I write a promo code system?",
]


def clean_exact(rows, **options):
    return clean(rows, layers=["exact"], **options)


def test_the_adverts_recipe_drops_contact_details_and_keeps_other_numbers():
    rows = [*ADVERTS, *ORDINARY]
    result = clean_exact(rows, recipe="adverts")
    assert result.kept["text"][:] == ORDINARY
    hits = {(rows[hit["row"]], hit["filter"]) for hit in result.run.findings.to_pylist()}
    assert hits >= {(text, f"rules.{name}") for text, name in ADVERTS.items()}


@pytest.mark.parametrize("pattern", [r"\d{3}", r"(?i)^owl", "猫.狗", r"t$", r"[^a-z ]"])
def test_a_rule_drops_the_rows_that_pythons_re_matches(pattern):
    rows = ["Owl 12", "an owl 123", "猫和狗", "猫狗", "a cat", "cats"]
    assert clean_exact(rows, rules={"mine": pattern}).removed["text"][:] == [
        row for row in rows if re.search(pattern, row)
    ]


def test_a_rule_reads_every_turn_whatever_is_compared():
    def make_chat(*turns):
        roles = ["system", "user", "assistant", "user", "assistant"]
        return {"messages": [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=True)]}

    rows = [
        make_chat(*("SPAM" if turn == spam_turn else f"turn {spam_turn} {turn}" for turn in range(5)))
        for spam_turn in range(6)
    ]
    assert clean_exact(rows, rules={"spam": "SPAM"}, on="prompt").scored["reason"][:] == ["rule"] * 5 + [None]


def test_length_limits_count_characters_and_include_their_bounds():
    result = clean_exact(["好", "好吃", "很好吃", "真的好吃", ""], min_length=2, max_length=3)
    assert result.scored["reason"][:] == ["rule", None, None, "rule", "empty"]


def test_a_dropped_row_is_never_embedded_or_used_as_a_match(circle_options):
    seen = []

    def record_texts(texts):
        seen.extend(texts)
        return circle_options["model"](texts)

    result = clean(["GOOD SOUP", "good soup"], rules={"shouting": "[A-Z]{4}"}, model=record_texts)
    assert result.kept["text"][:] == ["good soup"]
    assert "good soup" in seen
    assert "GOOD SOUP" not in seen


def test_a_pattern_with_exponential_backtracking_terminates():
    assert len(clean_exact(["a" * 200_000 + "!"], rules={"nested": "^(a+)+$", "either": "(a|aa)+b"}).kept) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": {"mine": "(?<=a)b"}}, "'mine' is not valid in RE2"),
        ({"rules": {"mine": "(a{1000}){1000}"}}, "'mine' is not valid in RE2"),
        ({"rules": {"mine": "a|"}}, "'mine' matches empty text"),
        ({"min_length": 5, "max_length": 4}, "min_length=5 exceeds max_length=4"),
    ],
)
def test_an_invalid_rule_raises_with_its_name(options, message):
    with pytest.raises(DedupError, match=message):
        clean_exact(["owl"], **options)


def test_a_rule_with_a_side_prefix_reads_only_that_side():
    rows = [{"prompt": "Is SPAM food?", "response": "Yes."}, {"prompt": "Name a food.", "response": "SPAM"}]
    assert clean_exact(rows, rules={"response:spam": "SPAM"}).scored["reason"][:] == [None, "rule"]
    assert clean_exact(rows, rules={"prompt:spam": "SPAM"}).scored["reason"][:] == ["rule", None]
    assert clean_exact(rows, rules={"food:spam": "SPAM"}).scored["reason"][:] == ["rule", "rule"]
