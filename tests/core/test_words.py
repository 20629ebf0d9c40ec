"""Numbers and the advice, as people read them."""

import pytest
from msgspec.structs import replace

from stream_kde import wording
from stream_kde.display import words
from stream_kde.plans.advice import Advice, Loss

FRIDGE = Advice(
    interval=300.0,
    saving=27.4,
    period=86_400.0,
    settled=True,
    reason="Because.",
    tried=20,
    held=19,
    loss=Loss(typical=12.3, worst=250.0, peak=331.0, peak_kept=160.2),
)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(2e-5, "20 µs"), (0.02, "20 ms"), (0.55, "0.55 s"), (99.7, "100 s"), (9e6, "104 days")],
)
def test_durations(seconds, text):
    assert wording.duration(seconds) == text


def test_the_advice_says_what_is_kept_how_it_fared_and_what_is_lost():
    first, kept, record, lost, why = words.advised(FRIDGE, "W")
    assert first == "Sample every 5 min, for 27 times fewer readings."
    assert "each day" in kept
    assert "within 5 percentage points" in kept
    assert "19 of 20" in record
    assert "12 W on average and 250 W at worst" in lost
    assert "331 W would show as 160 W" in lost
    assert why == FRIDGE.reason


@pytest.mark.parametrize(
    ("changes", "action", "first"),
    [
        ({"settled": False}, "every ~5 min", "This is provisional."),
        ({"saving": 1.01}, "keep rate", "Keep the present rate"),
        ({"saving": 1.0, "saved": 25.0}, "slowed 25×", "Keep the present rate"),
        ({"interval": None, "saving": None}, "too early", "too early"),
        ({"saving": 1.0, "settled": False}, "too early", "too early"),
        ({"kind": "counter"}, "counter, 5 min", "Because."),
        ({"kind": "stuck", "still": 10_800.0}, "stuck, 5 min", "not changed for 3 h"),
    ],
)
def test_a_list_and_a_sentence_agree(changes, action, first):
    advice = replace(FRIDGE, **changes)
    assert words.action(advice) == action
    assert first in words.advised(advice)[0]
    assert (words.saving(advice) == "-") == (
        "for 27 times fewer" not in " ".join(words.advised(advice))
    )
