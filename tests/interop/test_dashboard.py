"""The dashboard in Chromium, against a real coordinator and a PyTorch job whose rank 2 hangs."""

import csv
import gzip
import io
import json
import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, quote
from xml.etree import ElementTree

import pytest
from api import request
from browser import Dashboard, chromium
from clients import client_env
from harness import PYTHON, Lab, free_port, parse_folded, peer, rank_env, wait_for
from playwright.sync_api import expect
from stacks import job

RANKS = 3
# The name of the job, and of a function, a phase and an endpoint in it.
HOSTILE = "=1+1<img id=injected src=x>'\"&"
VIEWS = ["overview", "rank", "stacks", "profile", "endpoints", "timeline", "sql"]


def link_of(lab):
    return lab.run("dashboard").stdout.strip()


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def hung():
    python = peer("torch")
    with tempfile.TemporaryDirectory(prefix="rankscope-test-") as folder:
        lab = Lab(Path(folder))
        try:
            lab.coordinator("--stall-after", "4s")
            env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
            env |= {"GLOO_SOCKET_IFNAME": "lo", **client_env(lab, python)}
            script = job(lab, "hangs_on_cue.py")
            ranks = [
                lab.spawn(python, script, HOSTILE, env=env | rank_env(rank, RANKS, HOSTILE))
                for rank in range(RANKS)
            ]
            lab.agent("--host", "n1", "--pid", ranks[0].pid, ranks[1].pid)
            lab.agent("--host", "n2", "--pid", ranks[2].pid)

            def trained():
                profile = request(lab, "/v1/profile?format=folded&phase=" + quote(HOSTILE))[1]
                errors = request(lab, "/v1/metrics")[1].get("counters", [])
                return HOSTILE in profile and any("error" in each["name"] for each in errors)

            def blamed():
                verdict = request(lab, "/v1/why")[1]
                return verdict["culprit_ranks"] == "2" and verdict["request_id"]

            wait_for(lambda: all("training" in rank.out for rank in ranks), "training", 300)
            wait_for(trained, "samples and errors", 120)
            (lab.dir / "hang").touch()
            wait_for(blamed, "the verdict and its dump", 120)
            yield lab
        finally:
            lab.close()


@pytest.fixture
def culprit_line(hung):
    lines = (hung.dir / "hangs_on_cue.py").read_text().splitlines()
    return next(f"hangs_on_cue.py:{n}" for n, line in enumerate(lines, 1) if "culprit" in line)


@pytest.fixture
def board(browser, hung):
    board = Dashboard(browser, link_of(hung))
    yield board
    assert board.errors == []
    expect(board.page.locator("#injected")).to_have_count(0)
    assert all(url.startswith(board.base) for url in board.requested)
    board.page.close()


def settings(board):
    return {name: value for name, (value,) in parse_qs(board.page.url.partition("?")[2]).items()}


def test_one_click_leads_from_the_front_page_to_the_culprits_line(board, culprit_line):
    verdict = board.card("Verdict")
    expect(verdict.get_by_role("heading")).to_contain_text("ank 2")
    verdict.get_by_role("link", name=culprit_line).click()

    blamed = board.card("Stack now").locator(".blamed")
    expect(blamed).to_contain_text("load_batch")
    expect(blamed).to_contain_text(culprit_line)
    expect(
        board.card("Against the fleet").get_by_role("figure", name="CPU", exact=True)
    ).to_contain_text(re.compile(r"rank 2[\d.]+%median[\d.]+%"))
    expect(board.card("Threads and workers")).to_contain_text("gloo")
    expect(board.card("Markers")).to_contain_text(f"the loss of {HOSTILE} is not finite")
    board.page.get_by_label("Variables").check()
    expect(board.card("Stack now").locator(".blamed")).to_contain_text(re.compile(r"step = \d+"))


def test_the_token_leaves_the_address_and_a_colleague_is_asked_for_it(board, browser, hung):
    token = (hung.data / "token").read_text().strip()
    board.press("link", "Stacks")
    board.page.go_back()
    assert token not in board.page.url
    assert not any(token in url for url in board.requested[1:])

    colleague = Dashboard(browser, f"{board.base}#/rank?rank=1")
    colleague.fill("Token", "wrong")
    expect(colleague.page.get_by_role("alert")).to_contain_text("refused")
    colleague.fill("Token", token)
    expect(colleague.page.get_by_role("heading", level=1)).to_have_text("Rank 1")
    colleague.page.close()


def test_the_grid_works_by_keyboard_and_by_pointer(board):
    board.press("button", "Wait for peers")
    expect(board.card("Ranks")).to_contain_text(re.compile(r"Unlike the rest:rank 2 · \d+%"))
    grid = board.card("Ranks").locator("canvas")
    for key in ("Home", "ArrowRight"):
        grid.press(key)
    expect(board.page.locator(".tooltip")).to_contain_text("rank 1 on n1")
    grid.press("Enter")
    expect(board.page.get_by_role("heading", level=1)).to_have_text("Rank 1")
    board.page.go_back()
    grid.click(position={"x": 40, "y": 60})
    expect(board.page.get_by_role("heading", level=1)).to_have_text("Rank 0")


def test_a_new_dump_joins_the_earlier_ones(board, culprit_line):
    board.press("link", "Stacks at the time →")
    groups = board.card("Stacks").locator(".group")
    expect(groups.filter(has_text=culprit_line).locator("summary")).to_contain_text("rank 2")
    incident = settings(board)["dump"]

    board.page.get_by_label("Python frames only").check()
    board.press("button", "Dump all ranks")
    wait_for(lambda: board.page.title() and settings(board)["dump"] != incident, "a new dump")
    board.page.reload()
    expect(groups.first).to_contain_text(culprit_line)
    expect(groups.nth(1).locator("summary")).to_contain_text("ranks 0-1")
    expect(groups.first.locator(".native")).to_have_count(0)
    expect(board.card("Earlier dumps").locator(f"[href*='{incident}']")).to_contain_text("hang")
    assert {dump["rank"] for dump in json.loads(board.download("JSON"))["dumps"]} == {0, 1, 2}


def test_a_profile_is_searched_zoomed_and_downloaded(board):
    board.open("profile")
    board.fill("Phase", HOSTILE)
    frames = board.page.get_by_role("table", name="Hottest frames")
    board.page.get_by_label("Search frames").fill("<IMG")
    expect(frames.locator("tbody tr")).to_contain_text([HOSTILE])
    expect(frames).not_to_contain_text("load_batch")

    folded = parse_folded(board.download("Folded").decode())
    matching = sum(n for stack, n in folded.items() if any(HOSTILE in frame for frame in stack))
    share = float(board.page.get_by_text("% matches").inner_text().partition("%")[0])
    assert share == pytest.approx(100 * matching / sum(folded.values()), abs=0.051)
    svg = ElementTree.fromstring(board.download("SVG"))
    assert any(HOSTILE in text for text in svg.itertext())
    assert not [element for element in svg.iter() if element.tag.endswith("img")]
    assert json.loads(board.download("speedscope"))["profiles"]
    assert HOSTILE.encode() in gzip.decompress(board.download("pprof"))

    board.page.get_by_label("Python only").check()
    flame = board.card("Flame graph").locator("canvas")
    for key in ("ArrowDown", "ArrowDown"):
        flame.press(key)
    expect(board.page.locator(".tooltip")).to_contain_text("main (hangs_on_cue.py")
    flame.press("Enter")
    expect(board.page.get_by_role("link", name="Reset zoom")).to_be_visible()
    board.page.reload()
    board.press("link", "Reset zoom")
    expect(board.page.get_by_role("link", name="Reset zoom")).to_have_count(0)


def test_the_difference_shows_what_the_culprit_does_alone(board, culprit_line):
    board.press("link", "Compare with the other ranks →")
    expect(board.card("Difference")).to_contain_text("of rank 2 against ranks 0-1")
    board.page.get_by_label("Search frames").fill(culprit_line)
    row = board.page.get_by_role("table", name="Hottest frames").locator("tbody tr")
    expect(row).to_have_count(1)
    expect(row.locator("td").nth(1)).to_have_text(re.compile(r"\+\d"))


def test_an_endpoint_has_its_totals_charts_and_ranks(board, hung):
    board.open("endpoints")
    board.press("link", "fetch")
    totals = next(e for e in request(hung, "/v1/metrics")[1]["endpoints"] if e["errors"])
    cells = board.card("Endpoints").locator(".chosen td")
    expect(cells.nth(0)).to_have_text(f"fetch {HOSTILE}")
    expect(cells.nth(2)).to_have_text(f"{totals['count']:,.0f}")
    expect(cells.nth(4)).to_have_text(f"{totals['errors']:,.0f}")
    expect(board.card("Over time").locator("canvas")).to_have_count(3)
    expect(board.card("Slowest ranks").locator("tbody tr")).to_have_count(RANKS)

    bars = board.card("Histogram").locator("li")
    expect(bars.first).to_be_attached()
    titles = bars.evaluate_all("bars => bars.map(bar => bar.title)")
    assert sum(int(title.split()[-2]) for title in titles) == totals["latency_us"]["count"]
    board.drag(board.card("Over time").locator(".u-over").first, 0.2, 0.8)
    expect(board.page).to_have_url(re.compile("since=.*until="))


def test_a_time_selected_on_the_timeline_filters_the_other_views(board):
    board.open("timeline")
    timeline = board.card("Timeline")
    expect(timeline.get_by_role("listitem").filter(has_text="culprit")).to_contain_text("rank 2")
    expect(timeline.locator(".legend")).to_contain_text(HOSTILE)
    expect(timeline.locator(".legend")).to_contain_text("backward")
    assert json.loads(board.download("Perfetto"))["traceEvents"]

    board.drag(timeline.locator("canvas"), 0.02, 0.05)  # Long before the first step.
    expect(board.page).to_have_url(re.compile("since=.*until="))
    expect(timeline.locator(".legend")).not_to_contain_text("backward")
    board.press("link", "Endpoints")
    expect(board.card("Endpoints")).to_contain_text("No endpoint was called")
    board.press("button", "Whole job")
    expect(board.card("Endpoints")).to_contain_text("all_reduce")


def test_sql_runs_every_example_and_keeps_values_as_they_are(board):
    board.open("sql")
    result = board.card("Result")
    expect(board.card("Tables")).to_contain_text("rank_health")
    for example in board.card("Examples").get_by_role("link").all():
        example.click()
        expect(example).to_have_attribute("aria-current", "true")
        expect(result).to_contain_text(re.compile(r"\d+ rows? in"))

    editor = board.page.get_by_label("SQL", exact=True)
    editor.fill("SELECT DISTINCT job, 9007199254740993 AS big, NULL AS '1' FROM ranks")
    editor.press("Control+Enter")
    expect(result.locator("th")).to_have_text(["job", "big", "1"])
    expect(result.locator("td")).to_have_text([HOSTILE, "9007199254740993", "NULL"])
    rows = list(csv.reader(io.StringIO(board.download("CSV").decode())))
    assert rows[1] == [f"'{HOSTILE}", "9007199254740993", ""]

    editor.fill("SELECT rnak FROM ranks")
    board.press("button", "Run")
    expect(result.get_by_role("alert")).to_contain_text("rnak")
    assert "400" in board.errors.pop()  # The browser logs every refusal.


def test_the_theme_follows_the_system_until_one_is_chosen(board):
    root = board.page.locator("html")
    board.page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("color-scheme", "dark")
    board.press("button", "Use the light theme")
    board.page.reload()
    expect(root).to_have_css("color-scheme", "light")


def test_the_page_follows_a_job_from_before_its_start_to_a_copy_of_its_folder(lab, browser):
    coordinator = lab.coordinator()
    board = Dashboard(browser, link_of(lab))
    page = board.page
    expect(page.get_by_text("No job has reported yet")).to_be_visible()

    script = lab.script("import time\nwhile True: time.sleep(0.01)")
    ranks = [lab.spawn(PYTHON, script, env=rank_env(rank, 3)) for rank in range(2)]
    agents = [lab.agent("--host", f"n{i}", "--pid", rank.pid) for i, rank in enumerate(ranks)]
    lab.wait_for_ranks(2)
    assert request(lab, "/v1/dump", {})[1]["missing"] == "2"
    agents[1].kill_group()
    expect(board.card("Collection")).to_contain_text(re.compile("1 agent disconnected.*: n1"))
    expect(board.card("Collection")).to_contain_text("No agent has reported rank 2")
    expect(board.card("Ranks")).to_contain_text("1 unreachable")
    assert board.errors == []

    coordinator.stop()
    expect(page.get_by_role("alert").first).to_contain_text("What you see is from")
    expect(board.card("Ranks")).to_contain_text("1 unreachable")
    coordinator = lab.coordinator()
    expect(page.locator(".connection")).to_have_text("Live")
    ranks[0].kill_group()
    expect(board.card("Ranks")).to_contain_text("1 failed")
    coordinator.stop()
    page.close()

    viewer = lab.start("dashboard", "--data", shutil.copytree(lab.data, lab.dir / "copy"))
    viewer.wait_for_output("token=")
    board = Dashboard(browser, viewer.out.strip())
    for view in VIEWS:
        board.open(view)
        board.wait_until_loaded()
        expect(board.page.locator(".connection")).to_have_text("Stored data")
        expect(board.page.get_by_role("alert")).to_have_count(0)
    board.open("rank?rank=1")
    expect(board.card("Last stack")).to_contain_text("job.py:2")
    assert board.errors == []
