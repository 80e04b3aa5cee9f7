"""The shortening, wrapping and positioning of text in figures."""

import pytest

from snakesweep.views.plots.annotations import draw_annotations
from snakesweep.views.plots.base import Annotation
from snakesweep.views.plots.figure import create_axes, format_label


@pytest.mark.parametrize(
    ("text", "max_lines", "expected"),
    [
        ("abcdefghijklmnop", 1, "abc…klmnop"),
        ("data/train_set", 2, "data/\ntrain_set"),
        ("$x$", 1, r"\$x\$"),
    ],
)
def test_format_label_with_long_or_special_text_fits_and_escapes_it(text, max_lines, expected):
    assert format_label(text, width=10, max_lines=max_lines) == expected


def test_draw_annotations_at_one_point_keeps_earliest_and_counts_omitted():
    _, axes = create_axes("title", "x", "y")
    annotations = [Annotation(0.5, 0.5, str(index)) for index in range(10)]
    omitted_count = draw_annotations(axes, annotations)
    texts = [text.get_text() for text in axes.texts]
    assert 0 < omitted_count < 10
    assert texts == [str(index) for index in range(10 - omitted_count)]
