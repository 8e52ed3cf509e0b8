import pytest

from guidegen.constraints.quotes.source import QuoteSource


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("  The pub's café.\r\n", "The|pub|'|s|café|."),
        ("£1,250.50, or 3rd.", "£|1,250.50|,|or|3rd|."),
        ("🙂我买了iPhone三支", "🙂|我|买|了|iPhone|三|支"),
        ("서울에서 コーヒー", "서|울|에|서|コ|ー|ヒ|ー"),
        ("👩‍👩‍👧🇫🇷🇩🇪 cafe\u0301s", "👩‍👩‍👧|🇫🇷|🇩🇪|cafe\u0301s"),
        ("नमस्ते мир ที่นี่", "नमस्ते|мир|ที่|นี่"),
        (" \n", ""),
    ],
)
def test_a_quote_is_made_of_whole_words_where_the_script_has_them(text, units):
    source = QuoteSource(text)
    assert "|".join(text[a:b] for a, b in zip(source.starts, source.ends, strict=True)) == units


def test_a_quote_is_found_where_it_is_whole():
    source = QuoteSource("A public pub, a pub")
    assert [source.find("pub"), source.find("pub", 12)] == [(9, 12), (16, 19)]
    assert [source.find(text) for text in ("publ", "ub", " pub", "pub, ", "")] == [None] * 5
