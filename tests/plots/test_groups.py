"""A few groups account for a peak, in `explain` and in the pictures."""

import re
from io import BytesIO

import numpy as np
import pytest
from matplotlib.colors import to_hex

import memplan as mp
from tests.plots.test_plots import drawn_labels, line, peak_legend, rectangles

pytestmark = pytest.mark.filterwarnings("error")

LONG_NAME = "net/" + "very_long_scope/" * 12 + "Relu6"
MODEL = mp.Plan.from_offsets(
    mp.Problem(
        [
            mp.Buffer("image", 30, 0, 1, group="inputs"),
            mp.Buffer(LONG_NAME, 40, 0, 2, group="stem"),
            mp.Buffer("left", 35, 1, 3, group="block"),
            mp.Buffer("right", 25, 1, 3, group="block"),
            mp.Buffer("logits", 5, 2, 4),
        ],
        step_names=["0 CONV_2D", "1 SPLIT", "2 ADD", "3 SOFTMAX"],
    ),
    [40, 0, 40, 75, 0],
)


def groups_at_peak(names, sizes, groups=None):
    problem = mp.Problem.from_arrays([0] * len(sizes), [1] * len(sizes), sizes, names=names, groups=groups)
    peak = mp.Plan.from_offsets(problem, np.cumsum(sizes) - sizes).explain()["workspace"]
    return {name: sum(members.values()) for name, members in peak.groups.items()}, str(peak)


def test_explain_goes_by_group_and_names_the_step():
    assert str(MODEL.explain()).splitlines() == [
        "Pool 'workspace' takes 100 bytes; 100 are in use during steps [1, 2), at '1 SPLIT':",
        "   60   60.0%  'block': 2 buffers, the largest 'left'",
        "   40   40.0%  'stem': 'net/very_long_scope/very_long…ng_scope/very_long_scope/Relu6'",
    ]


def test_too_many_groups_lose_their_numbers_and_then_their_inner_scopes():
    layers = [f"v2/layer{i}/{part}" for i in range(20) for part in ("attention", "Conv2D")]
    assert groups_at_peak(None, [3, 1] * 20 + [7], [*layers, "head7"])[0] == {
        "v2/layer#/attention": 60,
        "v2/layer#/Conv2D": 20,
        "head7": 7,
    }
    scoped = [f"/{half}/{letter}" for half in ("encoder", "decoder") for letter in "abcdefghij"]
    assert groups_at_peak(scoped, [2] * 10 + [1] * 10)[0] == {"encoder": 20, "decoder": 10}


def test_a_long_name_of_fused_operators_shows_the_first():
    assert groups_at_peak([f"conv_3/Relu6;{LONG_NAME}"], [8])[1].endswith("'conv_3/Relu6;…'")


def test_buffers_with_nothing_but_numbers_go_by_size():
    assert groups_at_peak(None, [1024] * 30 + [4096] * 10)[0] == {
        "sizes 4 KiB to 16 KiB": 40_960,
        "sizes 1 KiB to 4 KiB": 30_720,
    }


def test_one_name_among_numbers_does_not_make_a_group_of_all_the_numbers():
    names = ["input", *map(str, range(39))]
    assert (
        groups_at_peak(names, [1024] * 30 + [4096] * 10)[0]
        == groups_at_peak(None, [1024] * 30 + [4096] * 10)[0]
    )


def test_plans_side_by_side_name_the_groups_of_both():
    other = mp.solve(
        mp.Problem([mp.Buffer("x", 9, 0, 2, group="other"), mp.Buffer("y", 1, 0, 1, group="stem")])
    )
    left, right = mp.plot_side_by_side(other, MODEL).axes
    keys = dict(zip(peak_legend(right)[1:], right.artists[0].get_patches(), strict=True))
    assert keys.keys() == {"other", "block", "stem", "inputs", "no group"}
    fills = [to_hex(keys[group].get_facecolor()) for group in ("other", "stem")]
    assert list(map(to_hex, left.collections[0].get_facecolor())) == fills


def test_the_lines_add_up_to_the_peak_however_many_groups_there_are():
    _, text = groups_at_peak(None, list(range(1, 27)), list("abcdefghijklmnopqrstuvwxyz"))
    sizes = [int(size) for size in re.findall(r"^ +(\d+) ", text, re.M)]
    assert (len(sizes), sum(sizes)) == (10, 351)
    assert text.endswith("in 17 more")


def test_the_map_colours_by_group_and_ticks_steps_by_name():
    figure = mp.plot(MODEL)
    [ax] = figure.axes
    assert peak_legend(ax) == ["Groups", "block", "stem", "inputs", "no group"]
    image, stem, left, right, _ = map(to_hex, ax.collections[0].get_facecolor())
    assert [to_hex(key.get_facecolor()) for key in ax.artists[0].get_patches()[:3]] == [left, stem, image]
    assert left == right != stem
    assert [text.get_text() for text in ax.get_xticklabels()] == list(MODEL.problem.step_names.values())
    assert max(map(len, drawn_labels(figure))) == 36


def test_a_range_of_steps_shows_only_those_and_their_peak():
    [ax] = mp.plot(MODEL, steps=(2, 9)).axes
    assert rectangles(ax) == [(2, 0, 4, 5), (2, 40, 3, 75), (2, 75, 3, 100)]
    [ax] = mp.plot_timeline(MODEL, steps=(2, 4)).axes
    assert peak_legend(ax) == ["Peak: 65 B\nat step 2 (2 ADD)", "block  (60 B)", "no group  (5 B)"]
    assert [ax.get_xlim() for ax in mp.plot_side_by_side(MODEL, MODEL, steps=(1, 3)).axes] == [(1, 3)] * 2
    with pytest.raises(mp.InvalidInput, match=r"Give a range in \[0, 4\)"):
        mp.plot(MODEL, steps=(7, 9))


def test_the_timeline_also_names_groups_that_are_gone_at_the_peak():
    assert peak_legend(mp.plot_timeline(MODEL).axes[0])[1:] == [
        "block  (60 B)",
        "stem  (40 B)",
        "inputs  (none then)",
        "no group  (none then)",
    ]


def test_a_thin_box_has_no_white_outline_to_hide_it():
    plan = mp.Plan.from_offsets(mp.Problem.from_arrays([0, 0], [1, 1], [1000, 1]), [0, 1000])
    boxes = mp.plot(plan).axes[0].collections[0]
    assert list(map(to_hex, boxes.get_edgecolor())) == ["#ffffff", to_hex(boxes.get_facecolor()[1])]


def test_the_dot_of_the_peak_lies_in_the_step_that_its_label_names():
    start, size = np.arange(4000), np.where(np.arange(4000) == 1234, 9, 1)
    plan = mp.Plan.from_offsets(mp.Problem.from_arrays(start, start + 1, size), np.zeros(4000, int))
    [ax] = mp.plot_timeline(plan).axes
    assert peak_legend(ax)[0].endswith("at step 1,234")
    assert line(ax, "peak").get_xydata().tolist() == [[1234.5, 9]]


def test_a_pdf_embeds_truetype_fonts():
    mp.plot(MODEL).savefig(pdf := BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()
