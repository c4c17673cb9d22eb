import pytest

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, choose_model

PROSE = [f"What is the best way to store {number} apples for the winter?" for number in range(6000)]
FOREIGN = [
    "怎样保存苹果",
    "Translate this. 怎样保存苹果过冬",
    "Comment conserver des pommes pendant l'hiver",
    "Wie kann ich Birnen lagern",
    "Donde puedo guardar las manzanas",
    "Bagaimana cara menyimpan apel untuk musim dingin",
    "Как хранить яблоки",
    "सेब कैसे रखें",
    "사과를 보관하는 방법",
]


def append_numbers(text, count):
    return [f"{text} {number}" for number in range(count)]


@pytest.mark.parametrize("text", FOREIGN)
def test_a_few_per_cent_of_another_language_need_the_multilingual_model(text):
    assert choose_model(PROSE + append_numbers(text, 150)) == MULTILINGUAL


def test_a_language_without_a_word_list_is_not_taken_for_english():
    assert choose_model(append_numbers("Nola gorde daitezke sagarrak neguan zehar", 50)) == MULTILINGUAL


def test_strays_symbols_and_loan_words_leave_a_corpus_english():
    mixed = ["Meet me at the café 😀", "If θ = π/2, find sin θ", "What does 茶 mean in this line?", "card lost"]
    assert choose_model(iter(PROSE + FOREIGN + [row for text in mixed for row in append_numbers(text, 300)])) == ENGLISH


def test_without_words_the_model_that_reads_more_is_chosen():
    assert choose_model([]) == choose_model(["", "123"]) == MULTILINGUAL
