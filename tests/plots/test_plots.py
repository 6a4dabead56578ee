import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
from matplotlib.figure import Figure

import memplan as mp
from experiments.generators import heavy_tailed, sliced_packing
from memplan.plots.text import BoxLabel

pytestmark = pytest.mark.filterwarnings("error")

CHAIN = mp.Problem([mp.Buffer("a", 100, 0, 2), mp.Buffer("b", 50, 1, 3), mp.Buffer("c", 40, 2, 4)])
DEVICE = mp.Plan.from_offsets(
    mp.Problem(
        [
            mp.Buffer("conv", 8, 0, 2),
            mp.Buffer("relu", 6, 1, 4),
            mp.Buffer("big", 40, 1, 5, gaps=[mp.Gap(2, 3)]),
            mp.Buffer("weights", 9, read_only=True),
        ],
        [mp.Pool("sram", 16, reserved=[(0, 2)]), mp.Pool("dram", 2**30), mp.Pool("flash", read_only=True)],
        views=[mp.View("slice", "big", 10, 5, 3, 5)],
        in_place=[mp.InPlace("relu", "conv")],
    ),
    offsets=[2, 2, 0, 0],
    pool_index=[0, 0, 1, 2],
)


def rectangles(ax, label="buffers"):
    """Left, bottom, right and top of each."""
    [collection] = [c for c in ax.collections if c.get_label() == label]
    return sorted(tuple(path.get_extents().extents) for path in collection.get_paths())


def line(ax, label):
    [found] = [line for line in ax.lines if line.get_label().startswith(label)]
    return found


def drawn_labels(figure):
    figure.draw_without_rendering()
    return {label.get_text() for label in figure.findobj(BoxLabel) if label.get_visible()}


def peak_legend(ax):
    [legend] = ax.artists
    return [legend.get_title().get_text(), *(text.get_text() for text in legend.get_texts())]


def test_the_map_has_a_box_per_buffer_the_live_bytes_and_the_bound():
    [ax] = mp.plot(mp.solve(CHAIN, "greedy_by_size")).axes
    assert rectangles(ax) == [(0, 0, 2, 100), (1, 100, 3, 150), (2, 150, 4, 190)]
    assert line(ax, "live bytes").get_xydata().tolist() == [[0, 100], [1, 150], [2, 90], [3, 40], [4, 40]]
    assert [line(ax, name).get_ydata()[0] for name in ("size", "bound")] == [190, 150]
    assert ax.get_title() == "workspace: 190 B, 26.7% over the bound"


def test_each_pool_has_a_panel_with_its_rules():
    mp.verify(DEVICE.problem, DEVICE)
    sram, dram, flash = mp.plot(DEVICE).axes
    assert sram.get_title() == "sram: 10 B, 62% full"
    assert line(sram, "capacity").get_ydata()[0] == 16 < sram.get_ylim()[1]
    assert rectangles(sram, "reserved") == [(0, 0, 5, 2)]
    assert rectangles(sram, "shared") == [(1, 2, 2, 8)]
    assert line(sram, "live bytes").get_ydata().max() == 8  # Not 14: shared bytes count once.
    assert rectangles(dram) == [(1, 0, 2, 40), (3, 0, 5, 40)]
    assert rectangles(dram, "view") == [(3, 10, 5, 15)]
    assert line(dram, "capacity").get_label() == "capacity 1 GiB (off the scale)"
    assert dram.get_ylim()[1] < 50
    assert rectangles(flash) == [(0, 0, 1, 9)]


def test_byte_ticks_are_round_in_their_unit():
    figure = mp.plot(mp.solve(mp.Problem([mp.Buffer("a", 3 * 2**20, 0, 1)])))
    figure.draw_without_rendering()
    [ax] = figure.axes
    ticks = dict(zip(ax.get_yticks(), (text.get_text() for text in ax.get_yticklabels()), strict=True))
    assert ticks[2 * 2**20] == "2 MiB"


def test_a_box_is_labelled_only_while_the_label_fits():
    buffers = [mp.Buffer("wide", 500, 0, 100), mp.Buffer("thin", 1, 0, 100), mp.Buffer("W" * 30, 60, 0, 9)]
    figure = mp.plot(mp.solve(mp.Problem([*buffers, mp.Buffer("on its side", 500, 50, 54)])))
    assert drawn_labels(figure) == {"wide", "on its side"}
    figure.set_size_inches(3, 3)
    assert drawn_labels(figure) == {"wide"}


def test_the_timeline_names_the_buffers_of_the_peak():
    [ax] = mp.plot_timeline(mp.solve(CHAIN)).axes
    assert peak_legend(ax) == ["Peak: 150 B\nat step 1", "a  (100 B)", "b  (50 B)"]


def test_the_timeline_sums_up_the_buffers_that_it_has_no_room_to_name():
    problem = mp.Problem([mp.Buffer(f"b{size}", size, 0, 1) for size in range(1, 13)])
    [ax] = mp.plot_timeline(mp.solve(problem)).axes
    assert peak_legend(ax)[1:3] == ["b12  (12 B)", "b11  (11 B)"]
    assert peak_legend(ax)[-1] == "3 more  (6 B)"


def test_a_large_plan_keeps_every_box_and_its_peak_and_stays_a_small_file():
    trace = heavy_tailed(5000)
    figure = mp.plot(mp.solve(trace.problem(), "first_fit"))
    [ax] = figure.axes
    assert len(ax.collections[0].get_paths()) == 5000
    assert line(ax, "live bytes").get_ydata().max() == trace.load()
    figure.savefig(svg := BytesIO(), format="svg")
    assert svg.getvalue().count(b"<path") < 500


def test_a_thinned_curve_is_true_where_the_load_stays_level():
    start = np.r_[np.arange(2000), np.arange(4000, 6000), 0]
    stop, size = np.r_[start[:-1] + 1, 8000], np.r_[100 + start[:-1] % 7, 10]
    plan = mp.solve(mp.Problem.from_arrays(start, stop, size), "first_fit")
    x, y = line(mp.plot(plan).axes[0], "live bytes").get_data()
    assert len(x) < 1000
    assert y[x.searchsorted([1000, 2001, 3999, 4001, 6001, 7999], "right") - 1].tolist() == pytest.approx(
        [116, 10, 10, 113, 10, 10], abs=3
    )


def test_a_pool_with_room_left_is_not_called_full():
    problem = mp.Problem([mp.Buffer("a", 999)], [mp.Pool("sram", 1000), mp.Pool("dram")])
    assert mp.plot(mp.solve(problem)).axes[0].get_title() == "sram: 999 B, 99% full"


def test_two_plans_share_a_scale():
    left, right = mp.plot_side_by_side(mp.solve(CHAIN, "greedy_by_size"), mp.solve(CHAIN)).axes
    assert left.get_ylim() == right.get_ylim()
    assert [max(top for *_, top in rectangles(ax)) for ax in (left, right)] == [190, 150]


def test_two_plans_need_the_same_pools():
    with pytest.raises(mp.InvalidInput, match="same pools"):
        mp.plot_side_by_side(mp.solve(CHAIN), DEVICE)


def test_the_comparison_chart_puts_the_best_first_and_says_who_failed():
    methods = {"broken": lambda problem: [0, 0, 0], "TVM": "greedy_by_size", "ours": "auto"}
    gaps, _ = mp.plot_comparison(mp.compare(CHAIN, methods)).axes
    assert [label.get_text() for label in gaps.get_yticklabels()] == ["ours", "TVM", "broken"]
    assert [bar.get_width() for bar in gaps.patches] == pytest.approx([0, 40 / 150, 0])
    assert [text.get_text() for text in gaps.texts] == ["150 B, optimal", "190 B, +26.67%", "invalid"]


def test_the_comparison_chart_averages_over_problems():
    problems = [CHAIN, sliced_packing(1).problem(), CHAIN.replace(pools=[mp.Pool("small", 160)])]
    gaps, _ = mp.plot_comparison(mp.compare(problems, "greedy_by_size")).axes
    assert [text.get_text() for text in gaps.texts] == ["+13.33%, 1 optimal, 1 undecided"]


def test_plots_draw_on_the_axes_given():
    figure = Figure()
    first, second, *three = figure.subplots(5)
    assert mp.plot(mp.solve(CHAIN), ax=first) is figure
    assert len(rectangles(first)) == 3
    mp.plot_timeline(DEVICE, ax=three)
    assert [ax.get_title().split(":")[0] for ax in three] == ["sram", "dram", "flash"]
    mp.plot(DEVICE, ax=second)
    assert [ax.get_title().split(":")[0] for ax in figure.axes[5:]] == ["sram", "dram", "flash"]
    with pytest.raises(mp.InvalidInput, match="2 axes for 3 panels"):
        mp.plot(DEVICE, ax=three[:2])


ODD_PROBLEMS = {
    "no buffers": mp.Problem([]),
    "only empty buffers": mp.Problem([mp.Buffer("a", 0, 0, 1)], [mp.Pool("none", 0)]),
    "all live throughout": mp.Problem([mp.Buffer("a", 1), mp.Buffer("b", 2, read_only=True)]),
    "a gap in a buffer live throughout": mp.Problem([mp.Buffer("a", 1, gaps=[mp.Gap(3, 5)])]),
    "never holds anything": mp.Problem([mp.Buffer("a", 4, 0, 2, gaps=[mp.Gap(0, 2)])]),
    "no timeline": CHAIN.replace(conflicts=[("a", "b")], timeline=False),
    "the ends of time": mp.Problem(
        [mp.Buffer("a", 1, -(2**63), 0), mp.Buffer("b", 2**59, 2**63 - 2, 2**63 - 1)]
    ),
}


@pytest.mark.parametrize("name", ODD_PROBLEMS)
def test_odd_problems_draw_without_a_warning(name):
    plan = mp.solve(ODD_PROBLEMS[name], "first_fit")
    for figure in mp.plot(plan), mp.plot_timeline(plan):
        figure.draw_without_rendering()
        assert [ax.get_title().split(":")[0] for ax in figure.axes] == list(plan.pool_sizes)
        assert np.isfinite([ax.viewLim.extents for ax in figure.axes]).all()


@pytest.mark.parametrize("steps", [(2**62, 2**62 + 1, 2**62 + 2, 2**62 + 3), (0, 1, 2, 10**9)])
def test_huge_or_uneven_steps_leave_every_box_visible(steps):
    problem = mp.Problem.from_arrays(start=steps[:-1], stop=steps[1:], size=[1, 1, 1])
    [ax] = mp.plot(mp.solve(problem)).axes
    assert rectangles(ax) == [(0, 0, 1, 1), (1, 0, 2, 1), (2, 0, 3, 1)]
    assert ax.xaxis.get_major_formatter()(3) == f"{steps[3]:,}"
    assert "not to scale" in ax.get_xlabel()


def test_a_buffer_that_is_live_throughout_spans_the_others():
    plan = mp.Plan.from_offsets(mp.Problem([mp.Buffer("a", 1, 3, 7), mp.Buffer("state", 2)]), [2, 0])
    assert rectangles(mp.plot(plan).axes[0]) == [(3, 0, 7, 2), (3, 2, 7, 3)]


def test_without_a_timeline_buffers_that_share_bytes_stand_side_by_side():
    plan = mp.Plan.from_offsets(ODD_PROBLEMS["no timeline"], [0, 100, 0])
    assert rectangles(mp.plot(plan).axes[0]) == [(0, 0, 1, 100), (0, 100, 1, 150), (1, 0, 2, 40)]


def test_names_stay_plain_text_in_every_picture():
    name, shown = "_$\\frac$<b>\n\x00", "_$\\frac$&lt;b&gt;\\n\\x00"
    problem = mp.Problem([mp.Buffer(name, 8, 0, 1)], [mp.Pool(name), mp.Pool("other")])
    plan = mp.solve(problem)
    figures = {
        2: [mp.plot(plan), mp.plot_timeline(plan)],
        5: [mp.plot_side_by_side(plan, plan, names=(name, "plain"))],
        1: [mp.plot_comparison(mp.compare(problem, {name: "auto"}))],
    }
    for count, listed in figures.items():
        for figure in listed:
            figure.savefig(svg := BytesIO(), format="svg")  # Read as mathematics, the name would not parse.
            assert svg.getvalue().decode().count(shown) == count


def test_a_character_that_the_font_lacks_is_spelled_out():
    figure = mp.plot(mp.solve(mp.Problem([mp.Buffer("é张", 8, 0, 1)])))
    assert drawn_labels(figure) == {"é\\u5f20"}


@pytest.mark.parametrize(("extension", "magic"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_a_picture_saves_in_each_format(extension, magic, tmp_path):
    mp.plot(DEVICE).savefig(path := tmp_path / f"plan.{extension}")
    assert path.read_bytes().startswith(magic)


def test_a_picture_shows_in_a_notebook_without_pyplot():
    script = (
        "import sys, memplan as mp;"
        "figure = mp.plot(mp.Plan.from_offsets(mp.Problem([mp.Buffer('a', 1)]), [0]));"
        "print(figure._repr_png_()[1:4], 'matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "b'PNG' False\n"
