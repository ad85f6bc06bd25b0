"""The report: its statistics against SciPy's, its table, and its page."""

import json
import random
import re
import statistics

import pytest

from runtime.app.report.estimates import estimate, t_critical, t_tails
from runtime.app.report.page import page
from runtime.app.report.summary import report

stats = pytest.importorskip("scipy.stats")


@pytest.fixture
def results(workspace):
    """Writes a batch's results, from each variant's scores by task and try."""

    def write(**variants):
        lines = [
            {"id": f"t{task}", "run": f"{name}-{task}-{n}", "status": "done", "steps": 2 * n, "cost": 0.25 * n}
            | {"variant": name, "try": n, "score": score, "scorer": "same"}
            for name, tasks in variants.items()
            for task, tries in enumerate(tasks)
            for n, score in enumerate(tries, 1)
        ]
        (workspace / "out").mkdir(exist_ok=True)
        (workspace / "out/results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return workspace / "out"

    return write


@pytest.mark.parametrize("freedom", [1, 2, 3, 9, 30, 499, 10_000, 999_999])
def test_students_t_is_scipys(freedom):
    assert t_critical(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-7)
    for t in 0, 1e-4, 0.3, -1, 1.7, 1.75, 2.5, 8, 30:
        assert t_tails(t, freedom) == pytest.approx(2 * stats.t.sf(abs(t), freedom), rel=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_are_scipys_over_the_tasks_means(results, seed):
    draw = random.Random(seed)
    chances = [draw.random() for _ in range(40)]
    old, new = (
        [[float(draw.random() < chance + gain) for _ in range(draw.randint(3, 6))] for chance in chances]
        for gain in (0, 0.1)
    )
    found = report(results(old=old, new=new))
    before, after = (list(map(statistics.mean, tasks)) for tasks in (old, new))
    summary, [comparison], paired = found.variants["new"], found.comparisons, stats.ttest_rel(after, before)
    assert summary.mean == pytest.approx(statistics.mean(after))
    assert summary.interval == pytest.approx(tuple(stats.ttest_1samp(after, 0).confidence_interval()))
    assert comparison.interval == pytest.approx(tuple(paired.confidence_interval()))
    assert comparison.p_value == pytest.approx(paired.pvalue)
    assert list(summary.pass_at_k) == [1, 2, 3]
    sizes, passes = list(map(len, new)), [int(sum(tries)) for tries in new]
    for k in summary.pass_at_k:
        assert summary.pass_at_k[k] == pytest.approx(stats.hypergeom.sf(0, sizes, passes, k).mean())
        assert summary.pass_all_k[k] == pytest.approx(stats.hypergeom.pmf(k, sizes, passes, k).mean())


def test_tries_that_only_repeat_their_task_do_not_narrow_the_interval(results):
    once = [[score] for score in (1, 0, 1, 1, 0, 0, 1, 0, 1, 0)]
    found = report(results(once=once, often=[tries * 50 for tries in once])).variants
    assert found["often"].interval == found["once"].interval


def test_equal_values_claim_no_certainty(results):
    found = report(results(none=[[0, 0]] * 5, all=[[1, 1]] * 5))
    for name, passes in ("none", 0), ("all", 5):
        assert found.variants[name].interval == pytest.approx(tuple(stats.binomtest(passes, 5).proportion_ci()))
    assert found.comparisons[0].p_value == pytest.approx(stats.binomtest(5, 5).pvalue)
    assert found.comparisons[0].verdict == "no clear difference"
    assert estimate([1.0], (0, 1)).interval is None and estimate([7.0, 7.0]).interval is None


def test_the_interval_covers_the_true_mean_though_tasks_differ_widely():
    draw, covered = random.Random(0), 0
    for _ in range(300):
        chances = [draw.betavariate(0.3, 0.3) for _ in range(25)]
        low, high = estimate([sum(draw.random() < p for _ in range(8)) / 8 for p in chances], (0, 1)).interval
        covered += low <= 0.5 <= high
    assert 0.92 < covered / 300 < 0.98


def test_a_run_with_no_score_is_left_out_and_said_to_be(cli, results, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    results(old=[[1, 0], [0, 0], [1, 1]], new=[[1, 1], [None, None], [0, 1]])
    found = cli.json("report", "out", "--json")
    new, [comparison] = found["variants"]["new"], found["comparisons"]
    assert (new["mean"], new["tasks"], new["scored"], new["cost"], new["steps"]) == (0.75, 2, 4, 0.375, 3)
    assert (comparison["tasks"], comparison["difference"], comparison["better"], comparison["worse"]) == (2, 0, 1, 1)
    said = cli("report", "out").stdout
    assert re.search(r"new +0\.750 +0\.000 to 1\.000 +0\.750 +1\.000 +0\.500 +\$0\.38 +3\.0 +2 +4 of 6", said)
    assert re.search(r"t0 +0\.500 +1\.000 +runtime diff old-0-2 new-0-1", said)
    assert re.search(r"t2 +1\.000 +0\.500 +runtime diff old-2-1 new-2-1", said)
    assert "new: 2 of 6 runs left out" in said and "over different tasks" in said
    assert cli.json("report", "out", "--json", "--baseline", "new")["comparisons"][0]["variant"] == "old"


def test_the_threshold_says_what_passes(cli, results):
    results(only=[[3], [7], [250]])
    summary = cli.json("report", "out", "--json", "--threshold", 5)["variants"]["only"]
    assert summary["pass_at_k"] == {"1": pytest.approx(2 / 3)} and summary["interval"][0] < 0


def test_a_batch_with_no_scorer_is_reported_as_such(cli, workspace):
    assert "not a batch's folder" in cli("report", "out", code=2).stderr
    (workspace / "out").mkdir()
    lines = (
        {"id": status, "run": "r", "status": status, "steps": 1, "cost": None}
        for status in ("done", "limit", "waiting")
    )
    (workspace / "out/results.jsonl").write_text("\n".join(map(json.dumps, lines)) + '\n{"id": "torn')
    found = cli.json("report", "out", "--json", "-o", "page.html")
    summary = found["variants"]["default"]
    assert (found["measure"], summary["mean"], summary["cost"]) == ("finished", 0.5, None)
    assert "Nothing was scored" in (workspace / "page.html").read_text()
    assert "no variant 'x'" in cli("report", "out", "--baseline", "x", code=2).stderr
    assert "must end in .html" in cli("report", "out", "-o", "out/results.jsonl", code=2).stderr


@pytest.mark.parametrize("scores", [[[None]], [[1]], [[0], [0]], [[-3, 1e9], [2.5, 4]], [[5, 5], [5, 5]]])
def test_the_page_draws_any_scores_inside_its_charts_and_keeps_text_as_text(results, scores):
    from bs4 import BeautifulSoup

    name = "<script>x</script>\u202e"
    html = page(report(results(**{name: scores, "other": [[1, 0], [1, 1]]})))
    soup = BeautifulSoup(html, "html.parser")
    assert not soup.select("script") and "\u202e" not in html and "<script>x</script>" in soup.table.text
    for chart in soup.select("svg"):
        width, height = map(float, chart["viewbox"].split()[2:])
        assert all(0 <= float(dot["cx"]) <= width and 0 <= float(dot["cy"]) <= height for dot in chart.select("circle"))
    assert soup.select("svg circle")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([0] * 5, [1, 1, 1, 1, 0], "no clear difference"),
        ([0] * 2, [1, 0.95], "no clear difference"),
        ([0] * 8, [1] * 7 + [0], "better"),
        (range(10, 40), range(5, 35), "worse"),
        ([0], [1], "no clear difference"),
    ],
)
def test_a_verdict_needs_more_than_chance_could_give(results, old, new, verdict):
    [comparison] = report(results(old=[[score] for score in old], new=[[score] for score in new])).comparisons
    exact = stats.binomtest(comparison.better, comparison.better + comparison.worse).pvalue
    assert comparison.verdict == verdict and (exact < 0.05) == (verdict != "no clear difference")


@pytest.mark.parametrize("name", ["new", "a-variant-with-quite-a-long-name"])
def test_the_tables_fit_80_columns_and_lose_no_figure(cli, results, monkeypatch, name):
    folder = results(**{"old": [[0, 0, 1], [1, 1, None], [0, 0, 0]], name: [[1, 1, 1], [0, 1, 0], [0, 0, 0]]})
    monkeypatch.setenv("COLUMNS", "200")
    wide = cli("report", folder).stdout
    monkeypatch.setenv("COLUMNS", "80")
    narrow = cli("report", folder).stdout
    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, wide.splitlines()))
    assert set(wide.split()) - set(narrow.split()) <= {"Where", "they", "part"}
