"""What every picture shares: colours, figures, panels and axes in readable units."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, MaxNLocator

from memplan.plots.text import LITERAL
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.units import binary_unit

Target = Axes | Iterable[Axes] | None
"""Where to draw: a new figure, one `Axes` that is divided as needed, or an `Axes` per panel."""

# Paul Tol's vibrant scheme, which stays distinct under colour blindness.
STROKES = "#0077BB", "#EE7733", "#009988", "#EE3377", "#33BBEE", "#CC3311", "#777777"
BLUE, RED = STROKES[0], STROKES[5]
INK, MUTED, FAINT = "#222222", "#666666", "#E4E4E4"

SMALL_POINTS = 8.5


class Picture(Figure):
    """A figure that a notebook shows without pyplot, whose global state a library should leave alone."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the figure. A PDF embeds TrueType fonts, since publishers refuse the default, Type 3."""
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def panels(target: Target, width: float, heights: Sequence[float], columns: int = 1) -> list[Axes]:
    """The axes to draw on, row by row. `width` and each row's height are in inches."""
    count = len(heights) * columns
    if target is None:
        height = sum(heights) + 0.8 * len(heights) + 0.4
        figure = Picture(
            figsize=(width, height), dpi=110, layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1)
        )
        axes = list(figure.subplots(len(heights), columns, squeeze=False, height_ratios=heights).flat)
    elif isinstance(target, Axes):
        axes = [target] if count == 1 else _divided(target, heights, columns)
    else:
        axes = list(getattr(target, "flat", target))
    if not all(isinstance(ax, Axes) for ax in axes):
        raise InvalidInput(f"ax is {target!r}. Give matplotlib Axes. To save a picture, call its savefig.")
    if len(axes) != count:
        raise InvalidInput(f"There are {len(axes)} axes for {count} panels. Give one Axes, or one per panel.")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(MUTED)
        ax.tick_params(which="both", color=MUTED, labelcolor=INK, labelsize=SMALL_POINTS)
    return axes


def _divided(ax: Axes, heights: Sequence[float], columns: int) -> list[Axes]:
    """Panels in the place of `ax`."""
    cell = ax.get_subplotspec()
    if cell is None:
        raise InvalidInput(
            f"This Axes is no subplot, so it cannot be divided. Give {len(heights) * columns}."
        )
    ax.set_axis_off()
    # Titles and ticks need room, which only a layout engine finds by itself.
    room: dict[str, Any] = {} if figure_of(ax).get_layout_engine() else {"hspace": 0.9, "wspace": 0.4}
    return list(
        cell.subgridspec(len(heights), columns, height_ratios=heights, **room).subplots(squeeze=False).flat
    )


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure  # The root, also for an axes in a subfigure.


def size_in_points(ax: Axes) -> tuple[float, float]:
    scale = 72 / figure_of(ax).dpi
    return ax.bbox.width * scale, ax.bbox.height * scale


def set_heading(ax: Axes, title: str, keys: Sequence[Artist] = ()) -> None:
    """The title, and under it a legend of `keys` in as few rows as the panel's width allows."""
    rows = 0
    if keys:
        widths = [36 + 0.52 * SMALL_POINTS * len(str(key.get_label())) for key in keys]
        rows = min(-int(-sum(widths) // (1.1 * size_in_points(ax)[0])), len(keys))
        legend(ax, keys, loc="lower left", bbox_to_anchor=(0, 1), ncols=-(-len(keys) // rows))
    ax.set_title(title, x=0, y=1, ha="left", pad=8 + 13 * rows, size=11, weight="bold", color=INK, **LITERAL)


def legend(ax: Axes, keys: Sequence[Artist], **placement: Any) -> Legend:
    """A frameless legend whose text is literal."""
    spacing = {"handlelength": 1.8, "handletextpad": 0.5, "columnspacing": 1.4, "borderpad": 0, **placement}
    labels = [str(key.get_label()) for key in keys]
    box = ax.legend(keys, labels, frameon=False, fontsize=SMALL_POINTS, labelcolor=INK, **spacing)
    for text in box.get_texts():
        text.set(**LITERAL)
    return box


def side_legend(ax: Axes, title: str, keys: Sequence[Artist]) -> None:
    """Put a second legend to the right of the panel."""
    heading = {"title": title, "title_fontproperties": {"size": 9, "weight": "bold"}, "alignment": "left"}
    box = legend(ax, keys, loc="upper left", bbox_to_anchor=(1.01, 1), **heading)
    box.get_title().set(**LITERAL)
    ax.add_artist(box).set_clip_on(False)  # Else the legend under the title would replace it.


def side_legend_room(ax: Axes) -> int:
    """Return how many keys fit beside the panel, with a title and a key for the rest."""
    return max(int(size_in_points(ax)[1] / (1.5 * SMALL_POINTS)) - 2, 1)


def set_label(axis: Axis, text: str) -> None:
    axis.set_label_text(text, size=9, color=MUTED)


def set_note(ax: Axes, text: str) -> None:
    """Say why a panel is blank."""
    ax.text(0.5, 0.45, text, transform=ax.transAxes, ha="center", va="center", size=9, color=MUTED)


class _ByteLocator(MaxNLocator):
    """Ticks that are round in KiB or MiB, not in bytes."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        unit, _ = binary_unit(int(vmax))
        self.set_params(integer=unit == 1)
        return [tick * unit for tick in super().tick_values(vmin / unit, vmax / unit)]


def count_bytes(axis: Axis) -> None:
    """Tick `axis`, whose values are bytes, in the unit that suits what is in view."""

    def label(value: float, _: int) -> str:
        unit, name = binary_unit(int(axis.get_view_interval()[1]))
        return f"{value / unit:g} {name}" if value else "0"

    axis.set_major_locator(_ByteLocator("auto", steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(label))
