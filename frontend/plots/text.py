"""Users' names, as they appear in a picture."""

from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from memplan.common.text import printable
from memplan.solver.model.labels import shortened

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that keep a `$` in a name from being read as mathematics."""

LABEL_POINTS = 8
_LONGEST_NAME = 36


def shown(name: str, length: int = _LONGEST_NAME) -> str:
    """Put `name` on one line of at most `length` characters."""
    text = "".join(c if c.isascii() or _has_glyph(c) else ascii(c)[1:-1] for c in printable(name))
    return shortened(text, length)


def _has_glyph(character: str) -> bool:
    """An escape tells names apart, where a character that no font in use has would be an empty box."""
    fonts = (get_font(findfont(FontProperties(family=[family]))) for family in rcParams["font.family"])
    return any(font.get_char_index(ord(character)) for font in fonts)


class BoxLabel(Text):
    """A name inside a box, upright or on its side, that is drawn only if it fits at that moment."""

    def __init__(self, name: str, box: Bbox, ax: Axes, color: str, fill: str) -> None:
        x, y = box.get_points().mean(axis=0)
        super().__init__(
            x, y, shown(name), color=color, size=LABEL_POINTS, ha="center", va="center", **LITERAL
        )
        self.set(transform=ax.transData, in_layout=False, zorder=4)
        self.set_bbox({"facecolor": fill, "linewidth": 0, "pad": 0.5})  # Lines pass behind the name.
        self._box = box

    def draw(self, renderer: RendererBase) -> None:
        room = self._box.transformed(self.get_transform()).padded(-1)
        self.set_visible(True)
        for rotation in (0, 90) if room.height > room.width else (0,):
            self.set_rotation(rotation)
            needed = self.get_window_extent(renderer)
            if needed.width <= room.width and needed.height <= room.height:
                super().draw(renderer)
                return
        self.set_visible(False)
