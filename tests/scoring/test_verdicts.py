"""The default verdicts on pairs of rows."""

import pytest

from hf_dedup import clean

PASSAGE = " ".join(
    f"The keeper of lighthouse {number} trims the lamp at dusk and logs each ship." for number in range(40)
)


def build_row(value):
    return {"text": value} if isinstance(value, str) else {"prompt": value[0], "completion": value[1]}


def score_second(a, b, **options):
    return clean([build_row(a), build_row(b)], **options).scored[1]


def get_pair(a, b, **options):
    [pair] = clean([build_row(a), build_row(b)], **options).run.pairs.to_pylist()
    return pair


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Name a river.", "Hi, please name a river. Thanks!"),
        ("介绍一下长城", "你好，请介绍一下长城吧，谢谢！"),
        ("She wrote ``Night Ferry'' in Oslo.", 'She wrote "Night Ferry" in Oslo.'),
        ("No, the US has 5 mW lasers, I think.", "NO THE US HAS 5 MW LASERS I THINK"),
        ("什么是GDP（国内生产总值）？", "什么是gdp(国内生产总值)"),
        ("The soup was lovely", "The soup was lovely 🙂"),
        ("I don't think it's the dog's bowl.", "I dont think its the dogs bowl."),
        ("We'll see, but I don't know.", "well see but i dont know"),
        ("We’ll see.", "We'll see."),
        (f"{PASSAGE} Describe the weather.", f"{PASSAGE} Describe the waether."),
        (f"{PASSAGE} Describe the weather.", f"{PASSAGE} Descrrribe the weather."),
        (("Name a fruit.", "A pear."), ("Name a fruit.", "A pear. I hope this helps!")),
        (("Describe rain.", "It falls.\r\n\r\nIt  soaks. "), ("Describe rain.", "It falls.\nIt soaks.")),
        (("Name a fruit.", "A pear."), ("name a fruit", "a pear")),
        ("Evaluate $x^{2}$ at the origin.", "Please evaluate $x^{2}$ at the origin. Thanks!"),
        (f"{PASSAGE} Find $$\\dfrac{{a}}{{b}}$$.", f"{PASSAGE} Find \\[ \\frac{{a}}{{b}} \\]."),
        ("Will it rain in Bergen?\x1eIt will!🙂", "will it rain in Bergen\x1eIt will🙂"),
        ("See it at example.com, then call me.", "See it at example com then call me"),
        (("Add.", "```python\nx = 1\n```"), ("ADD.", "```python\r\nx = 1  \r\n```")),
    ],
)
def test_a_trivial_change_is_dropped_even_without_a_model(a, b):
    scored = score_second(a, b, layers="exact,near")
    assert (scored["verdict"], scored["match_row"]) == ("drop", 0)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("How do I clean a cast iron pan?", "What is the best way to clean a cast iron pan?"),
        ("如何提高英语口语水平？", "怎样才能提升英语口语水平？"),
        ("In 1961 the opera was staged in London.", "The opera was staged in London in 1961."),
    ],
)
def test_other_wording_for_the_same_content_is_dropped(a, b):
    assert score_second(a, b)["verdict"] == "drop"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Wash your hands before you touch the wound.", "Wash your hands after you touch the wound."),
        ("What are the symptoms of hypertension in adults?", "What are the symptoms of hypotension in adults?"),
        ("Write a short history of beer in Austria.", "Write a short history of beer in Australia."),
        ("Find cheap flights to Oslo in spring.", "Find cheap flights from Oslo in spring."),
        ("Write a short letter to my landlord.", "Write a short letter about my landlord."),
        ("Why does my dog ignore me?", "Why do I ignore my dog?"),
        ("Why did the empire fall?", "When did the empire fall?"),
        ("He said that the report was late.", "She said that the report was late."),
        ("The red car hit the truck at noon.", "The car hit the red truck at noon."),
        ("Buy milk and eggs on the way home.", "Buy milk or eggs on the way home."),
        ("How do you say thanks", "How do you say please"),
        ("Thanks!", "Hello!"),
        ("The hotel gets ⭐⭐⭐", "The hotel gets ⭐⭐⭐⭐⭐"),
        ("爸爸的姐姐应该叫什么", "姐姐的爸爸应该叫什么"),
        ("面条一般，送得有点慢，汤也洒了", "面条送得有点慢，汤也洒了"),
        ("还可以吧，就是等得太久了", "就是等得太久了"),
        ("等了四十分钟，可以", "等了四十分钟"),
        ("比照片上漂亮，房间很大", "很漂亮，比照片上的房间要大"),
        ("小明喜欢谁", "谁喜欢小明"),
        ("周末想去买点酒", "周末想去买点酒吧台"),
        ("把人民币换成美元怎么操作", "把美元换成人民币怎么操作"),
        ("列出三种常见的水果", "列出五种常见的水果"),
        ('What does print("a b") show?', 'What does print("a,b") show?'),
        ("Pass ``Name`` or `a` with '' to it.", "Pass ``name`` or `a` with '' to it."),
        ("The goats are crossing the road.", "A goat is crossing the road."),
        ("the children play the game", "play a game with children"),
        (("Sort 2, 9, 1.", "In order they are: 1, 2, 9"), ("Sort 2, 9, 1.", "In order they are: 9, 1, 2")),
        (("Make tea.", "Boil the water. Add the leaves."), ("Make tea.", "Add the leaves. Boil the water.")),
        ("Who is the mayor of this old town?", "Who was the mayor of this old town?"),
        ("孕妇可以吃螃蟹吗", "孕妇应该吃螃蟹吗"),
        ("他去过北京的很多地方", "他去了北京的很多地方"),
        ("My cat sleeps in the washing machine.", "My cat sleeps on the washing machine."),
        ("Which foods are rich in vitamin A today?", "Which foods are rich in vitamin today?"),
        ("Simplify (2x)^3", "Simplify 2x^3"),
        ("Differentiate e^{2x}", "Differentiate e^2x"),
        ("Find the last digit of n!", "Find the last digit of n"),
        ("Solve y'' = y", "Solve y' = y"),
        ("已知AB-BC=2，求长度", "已知AB·BC=2，求长度"),
        ("Who can receive blood of type AB-", "Who can receive blood of type AB"),
        ("Is this balanced (()())", "Is this balanced (()(("),
        ('When do I use ";" in a list', 'When do I use ":" in a list'),
        ("Decode the message .- -... now", "Decode the message -.-. -.. now"),
        (("How strong is the laser?", "5 mW"), ("How strong is the laser?", "5 MW")),
        (("Delete a branch.", "git branch -d"), ("Delete a branch.", "git branch -D")),
        ("How heavy is one mole of CO", "How heavy is one mole of Co"),
        ("What did they ever do for US", "What did they ever do for us"),
        ("不，要放辣椒", "不要放辣椒"),
        ("Is the point (1,200) on the line?", "Is the point (1200) on the line?"),
        ("What does rm -rf ./build do?", "What does rm -rf /build do?"),
        ("Find the area when r=2 and R=3.", "Find the area when R=2 and r=3."),
        ("Cross two aa plants.", "Cross two Aa plants."),
        ("What does Δ mean here?", "What does δ mean here?"),
        ("Decode aGVsbG8gd29ybGQ", "Decode AGVsbG8gd29ybGQ"),
        ("Reverse the string 'Hello World'.", "Reverse the string 'hello world'."),
        ("“髮”字怎么读？", "“發”字怎么读？"),
        ("How many letters has the word strawberry?", "How many letters has the word strawbery?"),
        (("Name France's capital in all caps.", "PARIS"), ("Name France's capital in all caps.", "Paris")),
        (("Pick one.\nA. receive\nB. recieve", "receive"), ("Pick one.\nA. receive\nB. recieve", "recieve")),
        ("Translate to Chinese: Hello", "Translate to Chinese: Thanks"),
        ("翻译成英文：你好", "翻译成英文：谢谢"),
        ("I don't really like it.", "I really don't like it."),
        ("这家的面不是很好吃", "这家的面很不好吃"),
        ("Only Tom loves Ann.", "Tom loves only Ann."),
        ("I walk to school.", "I walked to school."),
        ("Tell us how to treat others kindly", "Tell us how to treat others"),
        ("请月嫂要注意什么", "月嫂要注意什么"),
        ("We'll go home now.", "Well, go home now."),
        ("What does he’ll mean?", "What does hell mean?"),
        ("They think we're late.", "They think were late."),
        ("Use she'd in a sentence.", "Use shed in a sentence."),
        ("Please define I'd for me. Thanks!", "Define id for me."),
        ("Tell me about Xi'an.", "Tell me about Xian."),
        ("Please convert 5 mW to watts. Thanks!", "Convert 5 MW to watts."),
        ("求ｎ！的末位数字", "求ｎ的末位数字"),
        (("In French: You are ready.", "Tu es prêt."), ("In French: You are ready?", "Tu es prêt?")),
        (("翻译成英文：请关门", "Please close the door."), ("翻译成英文：关门", "Close the door.")),
        ("Translate to Chinese: Thank you, Tom.", "Translate to Chinese: Hello, Tom."),
        ("Write XXXII in digits", "Write XXXIII in digits"),
        ("Explain what sprint means here", "Explain what sprintf means here"),
        ("Match [a-z] at the start.", "Match [A-Z] at the start."),
        (f"{PASSAGE} The lamp is safe.", f"{PASSAGE} The lamp is unsafe."),
        (("Fix: She has apple.", "She has an apple."), ("Fix: She has a apple.", "She has an apple.")),
        (("Spell this: receive", "receive"), ("Spell this: recieve", "receive")),
        (("Convert: 頭髮", "头发"), ("Convert: 头发", "頭髮")),
        (("Loop.", "for x in xs:\n    a = x\nb = a"), ("Loop.", "for x in xs:\n    a = x\n    b = a")),
    ],
)
def test_a_small_change_of_meaning_is_never_dropped(a, b):
    assert score_second(a, b)["verdict"] != "drop"
    assert score_second(a, b, layers="exact,near", near_threshold=0.2)["verdict"] != "drop"


@pytest.mark.parametrize(
    "rows",
    [
        [{"dialog": ["Why?", "It rains.", last, "Sorry."]} for last in ("Thanks", "👎")],
        [
            {"prompt": "Hi", "chosen": a, "rejected": b}
            for a, b in (("Good day.", "good day"), ("good day", "Good day."))
        ],
        [{"system": f"Say {word}.", "prompt": "Go on."} for word in ("we'll", "well")],
    ],
    ids=["a whole turn", "a preference for a form", "a system prompt"],
)
def test_a_trivial_change_is_content_where_it_is_all_that_a_side_says(rows):
    assert len(clean(rows, layers="exact,near", near_threshold=0.2).kept) == 2


@pytest.mark.parametrize(
    ("guard", "a", "b"),
    [
        ("number", "Add 12 ships to the fleet.", "Add 13 ships to the fleet."),
        ("number", f"{PASSAGE} Add 12 ships.", f"{PASSAGE} Add 13 ships."),
        ("negation", "The lamp is safe to touch.", "The lamp is not safe to touch."),
        ("symbol", "Is it true that x > y here?", "Is it true that x < y here?"),
        ("name", "Plan a weekend in Oslo for us.", "Plan a weekend in Bergen for us."),
        ("role", "Book a train from Leeds to York.", "Book a train from York to Leeds."),
        ("rare_word", "How is propanol made in a factory?", "How is propanal made in a factory?"),
        ("rare_word", "What does methanol smell like?", "What does methanal smell like?"),
        ("rare_word", "Je voudrais acheter du poisson frais demain.", "Je voudrais acheter du poison frais demain."),
        ("content_word", "Why do prices rise in the winter?", "Why do prices fall in the winter?"),
        ("content_word", "Where is portable water sold?", "Where is water sold?"),
        ("function_word", "The bus leaves in 9 from the square.", "The bus leaves at 9 from the square."),
        ("function_word", "推荐一张适合跑步时欣赏的作品", "推荐一篇适合跑步时欣赏的作品"),
        ("spelling", "What does if (!ready) test for?", "What does if (ready) test for?"),
        ("spelling", "Should I commit the .env file?", "Should I commit the env file"),
        ("spelling", ".gitignore is missing from my project", "gitignore is missing from my project"),
        ("spelling", "What does user?.name return here?", "What does user.name return here?"),
        ("spelling", "What is std::move used for?", "What is std:move used for?"),
        ("spelling", "Explain the field size?: number", "Explain the field size: number"),
        ("spelling", "Add up the list 7,250,3", "Add up the list 7250,3"),
        ("spelling", "Profit was (75) for the year.", "Profit was 75 for the year."),
        ("spelling", "Open the file Notes.txt for me.", "Open the file notes.txt for me."),
        ("answer_format", ("Name two pets.", "cat\ndog"), ("Name two pets.", "cat dog")),
        ("answer_format", ("Reply without commas.", "Yes, I can."), ("Reply without commas.", "Yes I can.")),
        ("answer_format", ("State the circle's area.", "It is $a$."), ("State the circle's area.", "It is \\(a\\).")),
        ("verbatim_task", "Translate to German: the soup is very hot.", "Translate to German: the soup is hot."),
        ("verbatim_task", ("Please open the red door.", "请打开红色的门。"), ("Open the red door.", "打开红色的门。")),
    ],
)
def test_the_pair_names_the_guard_that_keeps_it(guard, a, b):
    pair = get_pair(a, b, layers="exact,near", near_threshold=0.2)
    assert (pair["change"], pair["verdict"]) == (guard, "keep")


def test_only_an_unguarded_pair_just_under_the_drop_threshold_goes_to_review():
    options = {"layers": "exact,near", "near_threshold": 0.2, "review_threshold": 0.5, "drop_threshold": 0.99}
    unguarded = get_pair("How do I clean a cast iron pan?", "How can I clean the cast iron pan?", **options)
    guarded = get_pair("How do I clean a cast iron pan?", "How do I season a cast iron pan?", **options)
    assert (unguarded["rule"], unguarded["verdict"]) == ("borderline", "review")
    assert (guarded["rule"], guarded["verdict"], guarded["reason"]) == ("similar", "keep", "near")


def test_a_long_text_with_another_sentence_is_kept_and_names_its_match():
    scored = score_second(f"{PASSAGE} Bring a coat.", f"{PASSAGE} Taxes fall due in April.", layers="exact,near")
    assert (scored["verdict"], scored["reason"], scored["match_row"]) == ("keep", "near", 0)


def test_questions_on_one_passage_are_kept():
    assert (
        score_second((f"{PASSAGE} Is it dark?", "Yes"), (f"{PASSAGE} Do ships get logged?", "Yes"))["verdict"] == "keep"
    )


def test_text_that_the_model_cannot_read_is_not_dropped_on_its_cosine():
    pair = "怎样喂养鹦鹉", "如何喂养蜥蜴"
    options = {"model": "sentence-transformers/all-MiniLM-L6-v2", "guards": "none", "drop_threshold": 0.5}
    result = clean(list(pair), **options)
    assert result.run.pairs["rule"].to_pylist() == ["unread"]


def test_aggressive_drops_a_paraphrase_but_not_other_numbers():
    paraphrase = (
        "What is the fastest way to learn to play the guitar?",
        "What is the quickest way to learn to play the guitar?",
    )
    assert score_second(*paraphrase)["verdict"] == "keep"
    assert score_second(*paraphrase, recipe="aggressive")["verdict"] == "drop"
    assert (
        score_second(f"{PASSAGE} Sail to Oslo.", f"{PASSAGE} Sail to Bergen.", recipe="aggressive")["verdict"] != "drop"
    )
    assert (
        score_second(f"{PASSAGE} Add 12 ships.", f"{PASSAGE} Add 13 ships.", recipe="aggressive")["verdict"] != "drop"
    )


def test_classic_is_the_weighted_sum_of_the_three_similarities():
    scored = score_second(
        "The quick brown fox jumps over the lazy dog.", "The quick brown fox jumps over the old dog.", recipe="classic"
    )
    total = 0.4 * scored["ngram_similarity"] + 0.3 * scored["skeleton_similarity"] + 0.3 * scored["semantic_similarity"]
    assert scored["ngram_similarity"] == pytest.approx(8 / 12)
    assert scored["contamination_score"] == pytest.approx(total, abs=1e-5)
    assert scored["verdict"] == "drop"


def test_a_conflict_does_not_hide_the_copies_behind_it():
    rows = [{"text": "好吃", "label": 0}, {"text": "好吃啊", "label": 1}, {"text": "真的好吃", "label": 1}]
    scored = clean(rows, layers="exact,near").scored
    assert list(zip(scored["verdict"], scored["reason"], strict=True)) == [
        ("keep", None),
        ("review", "conflict"),
        ("drop", "near"),
    ]
