from hypothesis import given
from hypothesis import strategies as st

from runtime.core.patch import difference, merge
from runtime.core.text import clip, join, split

long_texts = st.text("ab\n", min_size=0, max_size=300)
trees = st.recursive(
    st.dictionaries(st.sampled_from("abc"), st.integers(0, 2) | st.lists(st.integers(0, 2), max_size=2)),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner),
)


@given(long_texts, long_texts, long_texts, st.integers(0, 300))
def test_pieces_give_the_text_back(before, source, after, chars):
    for text in before, before + source + after, before + clip(source, chars) + after:
        assert join(split(text, source), source) == text


def test_a_head_and_a_tail_are_not_stored_again():
    source = "".join(f"line {n}\n" for n in range(1000))
    pieces = split(f"<{source[:500]}...{source[-400:]}>", source)
    assert pieces == ("<", (0, 500), "...", (len(source) - 400, len(source)), ">")


@given(trees, trees)
def test_a_patch_turns_the_old_settings_into_the_new(old, new):
    assert merge(old, difference(old, new)) == new
