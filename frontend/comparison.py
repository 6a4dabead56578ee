"""Several methods on the same problems: size, gap, status and time."""

from __future__ import annotations

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING, Any, TypeVar

from memplan.common.text import format_gap, format_seconds, printable
from memplan.solver.model.errors import Infeasible, InvalidInput, InvalidPlan, Refused, Undecided
from memplan.solver.model.moves import MovePlan
from memplan.solver.model.plan import Plan
from memplan.solver.model.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")
Method = str | Callable[[Problem], Any]

FAILURES: dict[type[Exception], str] = {
    Infeasible: "infeasible",
    Undecided: "undecided",
    Refused: "refused",
    InvalidPlan: "invalid",
}
_MOST_RUNS = 3  # Under a time limit, a run that compiled may not have reached every kernel.
_COLUMNS = {
    "problem": "str",
    "method": "str",
    "seed": "Int64",
    "size": "Int64",
    "cost": "Int64",
    "gap": "float64",
    "status": "str",
    "seconds": "float64",
    "note": "str",
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a table, in a terminal and in a notebook."""

    frame: pd.DataFrame
    """A row per problem and method, with the columns problem, method, size, cost, gap, status, seconds, note.

    `gap` is the fraction by which the plan exceeds the best bound that any method proved: the bound on cost
    while cost is above it, else the bound on size. Where there is no plan, `note` says why. A sweep
    over seeds has a row for each, and the column seed.
    """
    plans: Mapping[tuple[str, str], Any]
    """Each `Plan` or `MovePlan` is here by problem and method. Of several seeds, the best one counts."""

    def __repr__(self) -> str:
        # A long note would widen every row, so notes go under the table.
        noted = self.frame[self.frame["note"] != ""]
        names_problems, notes = self.frame["problem"].nunique() > 1, []
        for note, runs in noted.groupby("note", sort=False):
            who = [
                f"{method} on {', '.join(problems.unique())}" if names_problems else str(method)
                for method, problems in runs["problem"].groupby(runs["method"], sort=False)
            ]
            notes.append(printable(f"{('; ' if names_problems else ', ').join(who)}: {note}"))
        return "\n".join([self.table().to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        table = self.table()
        if (self.frame["note"] != "").any():
            table["note"] = self.frame["note"].map(printable)
        # The classes keep Jupyter from reading a `$` in a name as mathematics.
        return table.to_html(index=False, border=0, classes="tex2jax_ignore mathjax_ignore")

    def table(self) -> pd.DataFrame:
        """The frame as text for people, without the notes or the columns that say nothing."""
        formats: dict[str, Callable[[Any], str]] = {
            "problem": printable,
            "method": printable,
            "seed": str,
            "size": "{:,}".format,
            "cost": "{:,}".format,
            "gap": format_gap,
            "status": str,
            "seconds": format_seconds,
        }
        formats = {key: show for key, show in formats.items() if key in self.frame}
        frame = self.frame.astype(object)  # Integers beside missing values would otherwise pass as floats.
        table = frame.assign(**{key: frame[key].map(show, "ignore") for key, show in formats.items()})
        silent = {"problem": self.frame["problem"].nunique() == 1, "cost": not self.frame["cost"].any()}
        shown = [key for key in formats if not silent.get(key)]
        return table[shown].astype(object).fillna("-").rename(columns={"seconds": "time"})


def compare(
    problems: Problem | Iterable[Problem] | Mapping[str, Problem],
    methods: Method | Iterable[Method] | Mapping[str, Method] | None = None,
    *,
    seeds: Iterable[int] | None = None,
    **options: Any,
) -> Comparison:
    """Solve each problem by each method, with `solve`'s `options`. Every plan is verified.

    A method is a name or your own function, as for `solve`; mappings give problems and methods their
    labels. By default, every method but the two that are plain CP-SAT. A method that gives no valid plan
    gets the status "infeasible", "undecided", "refused" or "invalid", and one that raises gets "error".
    With `seeds`, each method runs once for each, and a function that has a parameter `seed` is given it.
    Times leave out compilation. With a backed pool, the methods are those of `solve_moves`, and the cost
    is the traffic.
    """
    import pandas as pd

    named = _labelled_problems(problems)
    has_moves, *others = {problem.has_moves for problem in named.values()}
    if others:
        raise InvalidInput("Only some of the problems have a backed pool. Compare those by themselves.")
    labelled, sweep = _labelled_methods(methods, has_moves), _checked_sweep(seeds, options)
    rows: list[dict[str, Any]] = []
    plans: dict[tuple[str, str], Plan | MovePlan] = {}
    for name, problem in named.items():
        runs = [
            (label, seed, *timed_warm(partial(_run, problem, method, seed, options)))
            for label, method in labelled.items()
            for seed in sweep
        ]
        found = [(label, outcome) for label, _, outcome, _ in runs if isinstance(outcome, Plan | MovePlan)]
        for label, seed, outcome, seconds in runs:
            verdict = _judge(outcome, [plan for _, plan in found])
            rows.append({"problem": name, "method": label, "seed": seed, "seconds": seconds, **verdict})
        for label, plan in found:
            plans[name, label] = min(plans.get((name, label), plan), plan, key=lambda p: (_cost(p), p.peak))
    # Column by column, so that a missing size does not turn the others into floats.
    columns = {key: pd.Series([row.get(key) for row in rows], dtype=kind) for key, kind in _COLUMNS.items()}
    return Comparison(pd.DataFrame(columns).drop(columns=["seed"] if seeds is None else []), plans)


def _checked_sweep(seeds: Iterable[int] | None, options: Mapping[str, Any]) -> Sequence[int | None]:
    """List the seeds. A wrong seed or option is refused here, or it would look like each method's error."""
    from memplan.solver.solve import solve

    listed = list(seeds) if isinstance(seeds, Iterable) else []
    if seeds is not None and (not listed or "seed" in options):
        raise InvalidInput("Give seeds as a list or a range, such as range(10), and without seed.")
    for seed in listed or [options.get("seed", 0)]:
        trial: dict[str, Any] = {**options, "seed": seed, "progress": None}
        solve(Problem([]), "first_fit", **trial)
    return listed or [None]


def _run(
    problem: Problem, method: Method, seed: int | None, options: Mapping[str, Any]
) -> Plan | MovePlan | BaseException:
    from memplan.solver.moves.solve import solve_moves
    from memplan.solver.solve import solve

    try:
        if seed is not None:
            options = {**options, "seed": seed}
            if callable(method) and "seed" in signature(method).parameters:
                method = partial(method, seed=seed)  # type: ignore[call-arg]
        return (
            solve_moves(problem, str(method), **options)
            if problem.has_moves
            else solve(problem, method, **options)
        )
    except (Exception, SystemExit) as error:  # One method's fault should not cost the other rows.
        return error


def timed_warm(run: Callable[[], Result]) -> tuple[Result, float]:
    """What `run` returns, and its seconds. If it had to load modules or kernels, it is run again."""
    from numba.core.event import install_recorder

    from memplan.heuristics.jit import stop_interpreting

    stop_interpreting()
    for _ in range(_MOST_RUNS):
        modules = len(sys.modules)
        with install_recorder("numba:compiler_lock") as loading:
            started = time.perf_counter()
            result, seconds = run(), time.perf_counter() - started
        if not loading.buffer and len(sys.modules) == modules:
            break
    return result, seconds


def _labelled_problems(problems: Problem | Iterable[Problem] | Mapping[str, Problem]) -> dict[str, Problem]:
    listed = problems if isinstance(problems, Iterable) else [problems]
    pairs = problems.items() if isinstance(problems, Mapping) else enumerate(listed)
    labelled = _by_label([(str(label), problem) for label, problem in pairs], "problems")
    for problem in labelled.values():
        if not isinstance(problem, Problem):
            raise InvalidInput(
                f"compare takes a Problem, not a {type(problem).__name__}. To load a file, use read."
            )
    return labelled


def _labelled_methods(
    methods: Method | Iterable[Method] | Mapping[str, Method] | None, has_moves: bool
) -> dict[str, Method]:
    from memplan.solver.methods import find_method
    from memplan.solver.moves import portfolio
    from memplan.solver.solve import method_names

    if methods is None:
        methods = [
            name
            for name in (portfolio.METHODS if has_moves else method_names())
            if not name.startswith("cpsat")
        ]
    if isinstance(methods, Mapping):
        pairs = [(str(label), method) for label, method in methods.items()]
    else:
        listed = [methods] if isinstance(methods, str) or callable(methods) else methods
        pairs = [(m if isinstance(m, str) else getattr(m, "__name__", "custom"), m) for m in listed]
    for _, method in pairs:
        (portfolio.find_method if has_moves else find_method)(
            method
        )  # A misspelt name should not wait for the methods before it.
    return _by_label(pairs, "methods")


def _by_label(pairs: list[tuple[str, Any]], what: str) -> dict[str, Any]:
    if not pairs:
        raise InvalidInput(f"There are no {what} to compare. Give one or more.")
    label, count = Counter(label for label, _ in pairs).most_common(1)[0]
    if count > 1:
        raise InvalidInput(f"{count} {what} are called {label!r}. Give each once, or label them in a dict.")
    return dict(pairs)


def outcome_of(solve: Callable[[], Result]) -> Result | Exception:
    """The plan, or the error of `FAILURES` that says why there is none."""
    try:
        return solve()
    except tuple(FAILURES) as failure:
        return failure


def _cost(plan: Plan | MovePlan) -> int:
    return plan.traffic if isinstance(plan, MovePlan) else plan.cost


def _judge(outcome: Plan | MovePlan | BaseException, all_plans: Collection[Any]) -> dict[str, Any]:
    """A bound that one method proved holds for the plans of all."""
    if isinstance(outcome, BaseException):
        return _failure(outcome)
    bounds = (plan.traffic_bound if isinstance(plan, MovePlan) else plan.cost_bound for plan in all_plans)
    value, bound = _cost(outcome), max(bounds)
    if value == bound and isinstance(outcome, Plan):
        value, bound = outcome.peak, max(plan.lower_bound for plan in all_plans)
    gap = 0.0 if value == bound else (value - bound) / bound if bound else math.inf
    status = "feasible" if gap else "optimal"
    return {"size": outcome.peak, "cost": _cost(outcome), "gap": gap, "status": status, "note": ""}


def _failure(error: BaseException) -> dict[str, Any]:
    message = str(error).partition("\n")[0]
    for kind, status in FAILURES.items():
        if isinstance(error, kind):
            return {"status": status, "note": message}
    frame = extract_tb(error.__traceback__)[-1]
    where = f"{Path(frame.filename).name}, line {frame.lineno}"
    return {"status": "error", "note": f"{type(error).__name__}: {message} ({where})"}
