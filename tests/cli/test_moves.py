"""A problem with a backed pool goes through every command and every output."""

import shutil
import subprocess

import pytest

import memplan as mp
from tests.cli.running import run
from tests.formats.samples import VERSION_1

PROBLEM, PLAN = VERSION_1 / "moves_problem.json", VERSION_1 / "moves_plan.json"


def test_the_saved_files_open_whole_and_are_written_back_as_they_were(tmp_path):
    problem = mp.read(PROBLEM)
    assert problem.pools[0] == mp.Pool("sram", 160, backing="dram", direct=True, prefetch=1)
    assert problem.buffers[3] == mp.Buffer("y", 32, uses=(4, 6), writes=(4, 6), ends_slow=True)
    plan = mp.read_plan(PLAN, problem)
    mp.verify(problem, plan)
    for content, path in (problem, PROBLEM), (plan, PLAN):
        mp.write(content, tmp_path / "copy.json")
        assert (tmp_path / "copy.json").read_text() == path.read_text()


def test_plan_writes_what_check_accepts(tmp_path):
    plan, picture = tmp_path / "plan.json", tmp_path / "plan.svg"
    result = run(
        "plan", PROBLEM, "-o", plan, "--plot", picture, "--explain", "--report", tmp_path / "plan.html"
    )
    assert (result.status, "optimal" in result.out, "Traffic" in result.out) == (0, True, True)
    assert "load" in picture.read_text()
    assert run("check", PROBLEM, plan).status == 0
    plan.write_text(plan.read_text().replace('"load"', '"store"', 1))
    assert "where its segments need a load" in run("check", PROBLEM, plan).err
    assert "this is a plan" in run("plan", plan).err


def test_compare_ranks_the_methods_by_traffic():
    frame = mp.compare(mp.read(PROBLEM)).frame.set_index("method")
    assert list(frame.index) == ["auto", "greedy", "furthest_next_use", "lru"]
    assert frame["cost"]["auto"] == frame["cost"].min() == mp.solve_moves(mp.read(PROBLEM)).traffic
    assert "furthest_next_use" in run("compare", PROBLEM).out


def test_the_other_plots_name_the_one_for_moves():
    plan = mp.read_plan(PLAN, mp.read(PROBLEM))
    for draw in mp.plot, mp.plot_timeline, lambda each: mp.plot_side_by_side(each, each):
        with pytest.raises(mp.InvalidInput, match="plot_moves"):
            draw(plan)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_header_without_transfers_is_clean_cpp(tmp_path):
    problem = mp.Problem([mp.Buffer("a", 8, uses=[0])], [mp.Pool("sram", 8, backing="dram"), mp.Pool("dram")])
    mp.write(mp.solve_moves(problem), tmp_path / "net.h")
    (tmp_path / "main.cc").write_text('#include "net.h"\nint main() { return NET_TRANSFER_COUNT; }')
    subprocess.run(
        ["c++", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "main.cc"], cwd=tmp_path, check=True
    )


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_header_lists_the_transfers(tmp_path):
    plan = mp.read_plan(PLAN, mp.read(PROBLEM))
    mp.write(plan, tmp_path / "net.h")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            for (int i = 0; i < NET_TRANSFER_COUNT; i++) {
                const net_transfer *t = &net_transfers[i];
                printf("%d %d %d %d\\n", (int)t->step, t->is_store, (int)t->offset, (int)t->backing_offset);
            }
            return net_segments[0].buffer != NET_w_ID;
        }""")
    subprocess.run(
        ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c", "-o", "main"], cwd=tmp_path, check=True
    )
    printed = subprocess.run([tmp_path / "main"], capture_output=True, text=True, check=True).stdout
    copies = [move for move in plan.moves if move.offset is not None]
    assert printed.splitlines() == [
        f"{m.step} {m.kind == 'store':d} {m.offset} {m.backing_offset}" for m in copies
    ]
