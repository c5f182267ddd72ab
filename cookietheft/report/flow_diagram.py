"""The participant flow diagram."""

import pandas as pd
from matplotlib.figure import Figure

from cookietheft.report.cohort_tables import EXCLUSION_PREFIX
from cookietheft.report.figures import TOP_MARGIN, measure_text_width, use_report_style
from cookietheft.report.numbers import capitalize_first

_TITLES = {"found": "Assessed for inclusion", "analysed": "Included in the analysis", "tested": "In the test set"}
_LINE_HEIGHT, _GAP, _MARGIN = 0.17, 0.45, 0.2
_BOX = {"boxstyle": "square,pad=0.6", "facecolor": "white", "edgecolor": "black", "linewidth": 0.8}
_ARROW = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}


def plot_flow_diagram(flow: pd.DataFrame) -> Figure:
    """Return a diagram of a participant flow table: a column of steps, with the exclusions beside the first arrow."""
    boxes, exclusions = [], []
    for step, transcript_count, person_count in flow.itertuples(index=False):
        counts = f"Participants: {person_count}; transcripts: {transcript_count}"
        if step.startswith(EXCLUSION_PREFIX):
            exclusions += [capitalize_first(step.removeprefix(EXCLUSION_PREFIX)), f"    {counts}"]
        else:
            boxes.append([_TITLES[step], counts])
    side_box = ["Excluded", *exclusions] if exclusions else ["None excluded"]
    center = _MARGIN + measure_text_width(line for lines in boxes for line in lines) / 2
    box_height, side_height = (_LINE_HEIGHT * (len(lines) + 0.8) for lines in (boxes[0], side_box))
    gaps = [side_height + _GAP, *[_GAP] * (len(boxes) - 2)]
    width = max(2 * center, center + _GAP + measure_text_width(side_box) + 2 * _MARGIN)
    height = TOP_MARGIN + len(boxes) * box_height + sum(gaps) + _MARGIN
    with use_report_style():
        figure = Figure((width, height))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        top, side_center = TOP_MARGIN, TOP_MARGIN + box_height + gaps[0] / 2
        for lines, gap in zip(boxes, [*gaps, 0]):
            axes.text(center, top + box_height / 2, "\n".join(lines), ha="center", va="center", bbox=_BOX)
            top += box_height + gap
            if gap:
                axes.annotate("", (center, top), (center, top - gap), arrowprops=_ARROW)
        axes.annotate("", (center + _GAP - 0.08, side_center), (center, side_center), arrowprops=_ARROW)
        axes.text(center + _GAP, side_center, "\n".join(side_box), ha="left", va="center", bbox=_BOX)
    return figure
