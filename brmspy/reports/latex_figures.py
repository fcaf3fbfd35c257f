"""A figure as a LaTeX `picture`, which needs no image file and no package."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase, RendererBase
from matplotlib.figure import Figure
from matplotlib.path import Path

from brmspy.errors import BrmspyError

_POINTS_AN_INCH = 72


def as_picture(figure: Figure, escape: Callable[[str], str]) -> str:
    dpi = figure.dpi
    figure.set_dpi(_POINTS_AN_INCH)
    try:
        figure.draw(renderer := _Renderer(figure, escape))
    finally:
        figure.set_dpi(dpi)
    width, height = renderer.size
    return "\n".join(
        [rf"\begin{{picture}}({width:.1f},{height:.1f})\sffamily", *renderer.commands, r"\end{picture}"]
    )


class _Renderer(RendererBase):
    def __init__(self, figure: Figure, escape: Callable[[str], str]) -> None:
        super().__init__()
        self.escape = escape
        self.size = figure.bbox.width, figure.bbox.height
        self.commands: list[str] = []

    def flipy(self) -> bool:
        return False

    def get_canvas_width_height(self) -> tuple[float, float]:
        return self.size

    def draw_path(self, gc: GraphicsContextBase, path: Path, transform: Any, rgbFace: Any = None) -> None:
        is_stroked = gc.get_linewidth() > 0 and gc.get_rgb()[3] > 0
        is_filled = rgbFace is not None and (len(rgbFace) < 4 or rgbFace[3] > 0)
        outline = list(_outline(path, transform, None if is_filled else (0, 0, *self.size)))
        if not outline or not (is_stroked or is_filled):
            return
        state = []
        if (clip := gc.get_clip_rectangle()) is not None:
            state.append(f"{_numbers(clip.bounds)} re W n")
        if is_stroked:
            dashes = _numbers(gc.get_dashes()[1] or ())
            state.append(f"{_colour(gc.get_rgb())} RG {gc.get_linewidth():.2f} w 1 j [{dashes}] 0 d")
        if is_filled:
            state.append(f"{_colour(rgbFace)} rg")
        paint = "B" if is_stroked and is_filled else "S" if is_stroked else "f"
        # TeX limits the length of a line.
        lines = (" ".join(outline[start : start + 40]) for start in range(0, len(outline), 40))
        self.commands.append(rf"\put(0,0){{\ink{{{' '.join(state)} " + "\n".join(lines) + f" {paint}}}}}")

    def draw_image(self, *_: Any, **__: Any) -> None:
        raise BrmspyError("A LaTeX report cannot hold a figure made of pixels. Write .docx or .html.")

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        """The text is set in the document's font, within the width that matplotlib measured for its own."""
        if ismath:
            super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
            return
        width, size = self.get_text_width_height_descent(s, prop, False)[0], prop.get_size_in_points()
        side = "c" if mtext is None else mtext.get_horizontalalignment()[0]
        font = rf"\fontsize{{{10 if size >= 10 else 9 if size >= 9 else 8}}}{{10}}\selectfont"
        font += r"\bfseries" * (prop.get_weight() == "bold")
        box = rf"\makebox[0pt][l]{{\smash{{{font}\makebox[{width:.1f}bp][{side}]{{{self.escape(s)}}}}}}}"
        self.commands.append(
            rf"\put({x:.1f},{y:.1f}){{" + (rf"\rotatebox{{{angle:g}}}{{{box}}}" if angle else box) + "}"
        )


def _outline(path: Path, transform: Any, clip: Any) -> Iterator[str]:
    operators = {Path.MOVETO: "m", Path.LINETO: "l", Path.CURVE4: "c"}
    # PDF has no quadratic curves, which the outlines of letters use.
    is_cubic = not np.any(np.asarray(path.codes) == Path.CURVE3)
    for points, code in path.iter_segments(transform, clip=clip, curves=is_cubic):
        yield "h" if code == Path.CLOSEPOLY else f"{_numbers(points)} {operators[code]}"


def _numbers(values: Any) -> str:
    return " ".join(f"{round(value, 2):g}" for value in values)


def _colour(rgba: Sequence[float]) -> str:
    """What is translucent is mixed with the white of the page."""
    alpha = rgba[3] if len(rgba) > 3 else 1
    return _numbers(1 - alpha * (1 - value) for value in rgba[:3])
