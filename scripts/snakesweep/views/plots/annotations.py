"""Positions the annotations of a panel so that they overlap neither each other nor their points."""

from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from snakesweep.views.plots.base import Annotation
from snakesweep.views.plots.figure import TEXT_BACKGROUND_STYLE, format_label

MAX_ANNOTATIONS = 100
MARKER_PADDING_PIXELS = 7
# In order of preference: an offset in points, and the horizontal and vertical alignment.
CANDIDATE_POSITIONS = [
    ((0, 7), "center", "bottom"),
    ((0, -7), "center", "top"),
    ((7, 0), "left", "center"),
    ((-7, 0), "right", "center"),
    ((0, 18), "center", "bottom"),
    ((0, -18), "center", "top"),
]


def draw_annotations(axes: Axes, annotations: list[Annotation]) -> int:
    """Draw each annotation where it overlaps no other text or point.

    Earlier annotations have priority. Return the number that did not fit.
    """
    axes.get_ylim()  # applies pending autoscaling
    candidates = annotations[:MAX_ANNOTATIONS]
    occupied_boxes = [_get_marker_box(axes, annotation) for annotation in candidates]
    omitted_count = len(annotations)
    for annotation in candidates:
        box = _draw_annotation(axes, annotation, occupied_boxes)
        if box is not None:
            occupied_boxes.append(box)
            omitted_count -= 1
    return omitted_count


def _get_marker_box(axes: Axes, annotation: Annotation) -> Bbox:
    """Return the box around the annotated point, in pixels."""
    point = axes.transData.transform((annotation.x, annotation.y))
    return Bbox([point, point]).padded(MARKER_PADDING_PIXELS)


def _draw_annotation(axes: Axes, annotation: Annotation, occupied_boxes: list[Bbox]) -> Bbox | None:
    """Draw `annotation` at the first free position and return its box, or None if there is none."""
    lines = [format_label(line, width=30, max_lines=1) for line in annotation.text.splitlines()]
    point = annotation.x, annotation.y
    artist = axes.annotate("\n".join(lines), point, xytext=(0, 0), textcoords="offset points")
    artist.set(size="x-small", color=annotation.color, zorder=6, bbox=TEXT_BACKGROUND_STYLE)
    for offset, horizontal_alignment, vertical_alignment in CANDIDATE_POSITIONS:
        artist.set(position=offset, ha=horizontal_alignment, va=vertical_alignment)
        box = artist.get_window_extent().padded(1)
        is_inside = all(axes.bbox.contains(x, y) for x, y in box.corners())
        if is_inside and not box.count_overlaps(occupied_boxes):
            return box
    artist.remove()
    return None
