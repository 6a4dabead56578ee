"""Drives the report in headless Chromium. Every test also checks for errors and network requests."""

import shutil

import numpy as np
import pytest

import memplan as mp
from memplan import Buffer, Pool
from tests.cli.running import run
from tests.formats.samples import AWKWARD_NAMES
from tests.plots.test_plots import DEVICE, ODD_PROBLEMS

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

PLAN = mp.Plan.from_offsets(
    mp.Problem(
        [
            Buffer("image", 3000, 0, 1, group="inputs"),
            Buffer("stem/out", 4000, 0, 2, group="stem"),
            Buffer("left", 3500, 1, 3, group="block"),
            Buffer("right", 2500, 1, 3, group="block"),
            Buffer("logits", 500, 2, 4, group="head"),
        ],
        [Pool("sram", capacity=12_000, base=0x2000_0000)],
        step_names=["0 CONV_2D", "1 SPLIT", "2 ADD", "3 SOFTMAX"],
    ),
    [4000, 0, 4000, 7500, 0],
)
KERNEL = mp.Problem(
    [
        Buffer("weights", 64, uses=[0, 2], read_only=True),
        Buffer("a", 64, uses=[1], writes=[1]),
        Buffer("result", 32, uses=[1, 2], writes=[1, 2], ends_slow=True),
    ],
    [Pool("sram", capacity=96, backing="dram"), Pool("dram")],
)
PLOT = "[...Bokeh.index].filter((view) => view.frame)[index]"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1300, "height": 1000}), []
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url)
    )
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def show(page, tmp_path):
    def show(content=None, **options):
        if content is not None:
            mp.report(content, **options).save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")

    return show


def point_at(page, step, offset, index=0):
    """Move the mouse to that place on a map, and return where it is in the window."""
    where = page.evaluate(
        f"""([step, offset, index]) => {{
            const plot = {PLOT};
            plot.el.scrollIntoView({{ block: "center" }});
            const {{ left, top }} = plot.canvas_view.el.getBoundingClientRect();
            return [left + plot.frame.x_scale.compute(step), top + plot.frame.y_scale.compute(offset)];
        }}""",
        [step, offset, index],
    )
    page.mouse.move(*where)
    return where


def steps_in_view(page, index=0):
    return page.evaluate(
        f"(index) => {{ const {{ start, end }} = {PLOT}.model.x_range; return [start, end] }}", index
    )


def listed(page, column=1):
    return page.locator(f"#buffers td:nth-child({column})")


def described(page):
    return page.locator(".described td:nth-child(2)")


def test_it_opens_on_the_answer(page, show):
    show(mp.solve(PLAN.problem), title="net")
    expect(page.locator("h1")).to_have_text("net: 5 buffers")
    expect(page.locator("#tiles dt")).to_have_text(["Size", "Lower bound", "Capacity", "Status"])
    expect(page.locator("#tiles .detail")).to_have_text(
        ["10,000 bytes", "10,000 bytes", "12,000 bytes, 83% full", "proved"]
    )
    expect(page.locator(".live h3")).to_have_text("The peak: 1 SPLIT (step 1)")
    expect(page.locator(".live li")).to_have_text(["block5.859 KiB60.0%", "stem3.906 KiB40.0%"])


def test_hover_describes_the_buffer(page, show):
    show(PLAN)
    point_at(page, 2.2, 8000)
    expect(described(page)).to_have_text(
        ["right", "2,500 bytes (2.441 KiB)", "7,500", "0x20001d4c", "[1, 3)", "1 SPLIT", "block"]
    )


def test_a_click_on_a_step_lists_what_is_live(page, show):
    show(PLAN)
    page.mouse.click(*point_at(page, 2.9, 2000))
    expect(page.locator(".live h3")).to_have_text("At 2 ADD (step 2)")
    expect(page.locator(".live p")).to_have_text("6,500 bytes (6.348 KiB) in 3 buffers")
    expect(listed(page)).to_have_text(["left", "right", "logits"])
    page.locator(".live li button", has_text="head").click()
    expect(listed(page)).to_have_text(["logits"])
    page.click("#filter")
    expect(listed(page)).to_have_count(5)


def test_search_finds_names_groups_and_producers_and_the_table_sorts(page, show):
    show(PLAN)
    for text, names in (
        ("OUT", ["stem/out"]),
        ("block", ["left", "right"]),
        ("conv_2d", ["stem/out", "image"]),
    ):
        page.fill("#search", text)
        expect(listed(page)).to_have_text(names)
    boxes = f"(index) => {PLOT}.model.renderers[1].data_source.data.top"
    assert page.evaluate(boxes, 0) == [7000, 4000]
    page.fill("#search", "")
    expect(listed(page)).to_have_count(5)
    page.get_by_role("button", name="Name").click()
    expect(listed(page)).to_have_text(["image", "left", "logits", "right", "stem/out"])
    for _ in range(2):
        page.get_by_role("button", name="Offset").click()
    expect(listed(page, 3)).to_have_text(["7,500", "4,000", "4,000", "0", "0"])


def test_zoom_and_pan_reach_one_buffer_among_thousands(page, show):
    rows = np.arange(5000)
    problem = mp.Problem.from_arrays(rows // 50, rows // 50 + 1, np.full(5000, 64))
    show(mp.Plan.from_offsets(problem, rows % 50 * 64))
    point_at(page, 70.5, 1000)
    page.mouse.wheel(0, -300)
    page.wait_for_function(f"(index) => {PLOT}.model.x_range.start > 20", arg=0)
    start, end = steps_in_view(page)
    assert start < 70.5 < end < 100
    x, y = point_at(page, 70.5, 1000)
    page.mouse.down()
    page.mouse.move(x + 100, y, steps=3)
    page.mouse.up()
    assert steps_in_view(page)[0] < start
    page.fill("#search", "4321")
    expect(listed(page)).to_have_text(["4321"])
    listed(page).click()
    assert steps_in_view(page) == [84, 89]
    page.wait_for_function(
        f"(index) => {PLOT}.model.renderers.at(-1).data_source.data.text.includes('4321')", arg=0
    )
    point_at(page, 86.5, 21 * 64 + 32)
    expect(described(page).first).to_have_text("4321")


def test_names_stay_text(page, show):
    markup = "</script><img src=x onerror=console.error(1)>\"'&amp;<!--<script>$$x$$ ${data}"
    names = [markup, "__proto__", "\ud800", *AWKWARD_NAMES]
    buffers = [Buffer(name, 1000 if name == markup else 1, 0, 1, group=name) for name in names]
    plan = mp.solve(mp.Problem(buffers, [Pool(markup, 2000), Pool("other")], step_names=[markup]))
    show(plan, title=markup)
    assert page.title().startswith(markup)
    point_at(page, 0.5, plan[markup].offset + 500)
    expect(described(page).first).to_have_text(markup)
    page.fill("#search", "</SCRIPT>")
    expect(page.locator("#matches")).to_have_text(f"{len(names)} buffers found")
    assert listed(page).first.get_attribute("title") == markup
    assert page.locator("img, b").count() == 0


def test_each_pool_has_a_panel_and_shared_bytes_count_once(page, show):
    show(DEVICE)
    expect(page.locator("#pools h2")).to_have_text(["sram 10 bytes", "dram 40 bytes", "flash 9 bytes"])
    page.mouse.click(*point_at(page, 1.5, 12))
    expect(page.locator(".live p").first).to_have_text(
        "8 bytes in 2 buffers. A hand-over shares 6 of their bytes."
    )
    page.mouse.click(*point_at(page, 2.5, 20, index=1))
    expect(page.locator(".live p").nth(1)).to_have_text("0 bytes in 0 buffers")


def test_the_command_reports_an_overload(page, show, tmp_path):
    mp.write(PLAN.problem, tmp_path / "net.json")
    result = run("plan", tmp_path / "net.json", "--capacity", "9000", "--report", tmp_path / "report.html")
    assert (result.status, "Overload" in result.err, "report.html" in result.out) == (1, True, True)
    show()
    expect(page.locator("#tiles .detail")).to_have_text(
        ["proved", "10,000 bytes", "1,000 bytes", "9,000 bytes"]
    )
    expect(page.locator(".key").first).to_contain_text("over the capacity")
    expect(page.locator(".live h3")).to_have_text("The peak: 1 SPLIT (step 1)")


def test_a_few_buffers_without_groups_are_listed_by_name(page, show):
    steps = np.arange(100)
    show(mp.Problem.from_arrays(steps, steps + 2, np.where(steps == 50, 100, 64 + (steps == 51))))
    expect(page.locator(".live .name")).to_have_text(["50", "51"])


def test_moves_are_drawn_where_they_happen(page, show):
    show(KERNEL)
    expect(page.locator("h1")).to_have_text("Memory plan: 3 buffers, 2 pools")
    expect(page.locator("#tiles .detail")).to_have_text(
        ["160 bytes, 3 moves", "160 bytes", "96 bytes, 100% full", "proved"]
    )
    marks = page.evaluate("maps[0].moves.data_source.data")
    assert list(zip(marks["x"], marks["kind"], marks["buffer"], strict=True)) == [
        (0, "load", "weights"),
        (2, "load", "weights"),
        (3, "store", "result"),
    ]
    point_at(page, 3, marks["y"][-1])
    expect(page.locator(".described", has_text="store").locator("td")).to_have_text(
        ["store", "result", "size", "32 bytes", "step", "3"]
    )


def test_the_command_reports_a_scratchpad_that_is_too_small(page, show, tmp_path):
    mp.write(KERNEL.with_capacities({"sram": 80}), tmp_path / "kernel.json")
    assert run("plan", tmp_path / "kernel.json", "--report", tmp_path / "report.html").status == 1
    show()
    expect(page.locator("#tiles .bad .detail")).to_have_text(["proved", "16 bytes"])
    expect(page.locator(".key").first).to_contain_text("over the capacity")


def test_a_problem_that_no_capacity_helps_shows_only_why(page, show):
    show(mp.Problem([Buffer("a", 4, offset=0), Buffer("b", 4, offset=2)]))
    expect(page.locator("#notice")).to_contain_text("A pin cannot be honoured")
    expect(page.locator("#buffers")).to_be_hidden()


@pytest.mark.parametrize("name", ["no buffers", "only empty buffers", "no timeline", "the ends of time"])
def test_odd_problems_open(name, page, show):
    show(mp.solve(ODD_PROBLEMS[name], "first_fit"))
    sizes = sorted(ODD_PROBLEMS[name].size.tolist(), reverse=True)
    expect(listed(page, 2)).to_have_text([f"{size:,}" for size in sizes])


def test_a_notebook_shows_it_in_a_frame_that_fits_a_narrow_window(page, tmp_path):
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{mp.report(PLAN)._repr_html_()}', "utf-8")
    page.set_viewport_size({"width": 400, "height": 900})
    page.goto((tmp_path / "notebook.html").as_uri())
    body = page.frame_locator("iframe").locator("body[data-ready]")
    expect(body.locator(".live h3")).to_have_text("The peak: 1 SPLIT (step 1)")
    assert body.evaluate("(body) => body.scrollWidth <= innerWidth")


def test_a_model_is_shown_beside_stock_with_its_tail_and_stripes(page, show):
    tflite = pytest.importorskip("memplan.runtimes.tflite", exc_type=ImportError)
    from memplan.runtimes.tflite.file.builder import ModelBuilder

    builder = ModelBuilder(0)
    wide = builder.convolution(builder.input((1, 32, 32, 3), "int8"), channels=32, taps=3)
    builder.output(builder.convolution(wide, channels=2, taps=3, stride=2))
    planned = tflite.plan_model(model := builder.finish(), device="cortex-m4", slowdown=0.5)
    show(planned)
    expect(page.locator("#tiles .detail").first).to_have_text(f"{planned.stock_arena:,} bytes")
    stock, ours = page.locator(".maps > div").all()
    expect(ours).to_contain_text("tail")
    expect(ours).to_contain_text("split into stripes")
    expect(stock).not_to_contain_text("split into stripes")
    assert planned.stock_plan().peak == tflite.stock_head(model, device="cortex-m4")
    point_at(page, planned.stock_plan().explain()["workspace"].steps[0] + 0.5, 16_000)
    expect(described(page).nth(1)).to_have_text("32,768 bytes (32 KiB)")
    page.mouse.wheel(0, -200)
    page.wait_for_function(f"(index) => {PLOT}.model.y_range.start > 0", arg=1)


def test_a_model_that_does_not_fit_is_shown_over_its_capacity(page, show, tmp_path):
    tflite = pytest.importorskip("memplan.runtimes.tflite", exc_type=ImportError)
    (model := tmp_path / "net.tflite").write_bytes(tflite.example_model())
    assert run("plan", model, "--capacity", "16KiB", "--report", tmp_path / "report.html").status == 1
    show()
    expect(page.locator("#notice")).to_contain_text("the capacity is 16,384")
    expect(page.locator(".maps > div").last).to_contain_text("over the capacity")
