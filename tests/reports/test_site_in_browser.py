import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.markdown import table_rows
from tests.reports.runs import AWKWARD, ERROR, chain_run, speed_run, timed, widowx_run
from udvla_bench import render_report
from udvla_bench.records.verification import note_verification
from udvla_bench.reporting.leaderboard.site import write_leaderboard
from udvla_bench.running.video import VideoWriter
from udvla_bench.studies.sections import study_section

ROOT = Path(__file__).parents[2]
playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Moved after it is written, and its runs deleted, so that it must stand alone."""
    folder = tmp_path_factory.mktemp("browser")

    def filmed(line):
        return timed(0.1)(line) | ({"video": "0.mp4", "predictions": "0.png"} if line["episode"] == 0 else {})

    run = chain_run(folder / "runs/a", [2] + [5] * 99, label=AWKWARD, training_split="ABCD->D", record=filmed)
    broken = chain_run(folder / "runs/broken", [5, ERROR], training_split="ABCD->D")
    film, images = VideoWriter(10, 5), {"main": np.full((32, 32, 3), 200, np.uint8)}
    film.add_frame(images, "open the drawer", 0)
    film.add_prediction(images, images)
    (run.folder / "0.mp4").write_bytes(film.finish())
    (run.folder / "0.png").write_bytes(film.predictions())
    small = chain_run(
        folder / "runs/small",
        [5] + [1] * 10 + [5] * 89,
        training_split="ABCD->D",
        policy_caveats=["small model, 0.4 M parameters"],
    )
    note_verification(small.folder, confirmed=True)
    studies = [
        study_section(ROOT / f"studies/{name}.toml", [ROOT / "results"])[0]
        for name in ("nano", "nano-decoding")
    ]
    write_leaderboard(
        [run, broken, small, speed_run(folder / "runs/speed", 20)], folder / "written", studies=studies
    )
    shutil.rmtree(folder / "runs")
    return (folder / "written").rename(folder / "moved")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, site):
    with browser.new_page(offline=True) as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request)
        )
        page.goto((site / "index.html").as_uri())
        yield page
        assert not problems


def names(page):
    return page.locator(".board").first.locator("td.name:visible").all_inner_texts()


def test_tables_sort_both_ways_with_missing_figures_last(page):
    heading = page.get_by_role("button", name="Avg. length").first
    heading.click()
    assert names(page)[0] == AWKWARD
    heading.click()
    assert names(page)[:2] == ["MCIL", "RT-1"] and names(page)[-1].startswith("broken")
    page.get_by_role("button", name="Policy").first.click()
    assert names(page)[-1].startswith("UP-VLA")


def search(page, text):
    page.get_by_role("searchbox").fill(text)


def test_rows_filter_by_name_benchmark_and_kind_but_not_by_source(page):
    search(page, "UD-VLA")
    assert names(page) and all(
        "UD-VLA" in name for name in page.locator(".board td.name:visible").all_inner_texts()
    )
    search(page, "libero OPENVLA")
    first, *others = page.locator(".board:visible h2").all_inner_texts()
    assert first == "LIBERO" and all(title.startswith("LIBERO") for title in others)
    page.get_by_role("combobox").select_option(label="Runs and trials")
    assert page.get_by_text("No row matches.").is_visible()
    search(page, "")
    assert len(names(page)) == 3


def test_sorting_and_filtering_survive_reload_and_follow_back(page):
    at_first = names(page)
    search(page, "vla")
    filtered = names(page)
    page.get_by_role("button", name="Policy").first.click()
    ordered = names(page)
    assert at_first != filtered != ordered
    page.goto(page.url)
    assert names(page) == ordered and page.get_by_role("searchbox").input_value() == "vla"
    page.go_back()
    page.wait_for_function("!location.search.includes('sort')")
    assert names(page) == filtered


@pytest.mark.parametrize("kind", ["CSV", "Markdown"])
def test_a_download_is_the_table_on_screen(page, kind):
    search(page, "vla")
    page.get_by_role("button", name="Policy").first.click()
    with page.expect_download() as download:
        page.get_by_role("button", name=kind).first.click()
    text = Path(download.value.path()).read_text()
    if kind == "CSV":
        saved = [row["Policy"] for row in csv.DictReader(io.StringIO(text))]
    else:
        saved = [row[1] for row in table_rows(text)[1:]]
    shown = page.locator(".board").first.locator("td.name:visible > :first-child").all_inner_texts()
    assert len(saved) == len(shown) > 3 and all(map(str.startswith, saved, shown))


def test_counts_with_repeats_sort_by_their_total(page):
    board = page.locator(".board", has=page.get_by_role("heading", name="LIBERO", exact=True))
    board.get_by_role("button", name="Episodes").click()
    column = board.locator(".titles th").all_inner_texts().index("Episodes")
    assert "×" in board.locator("tbody tr").first.locator("td").nth(column).inner_text()


def test_a_row_shows_its_caveats_and_evidence_and_a_board_says_what_it_measures(page):
    row = page.locator("tr", has=page.get_by_role("link", name="small", exact=True))
    assert "0.4 M parameters" in row.inner_text() and "run record, verified" in row.inner_text()
    assert "five instructions in a row" in page.locator(".board .summary").first.inner_text()
    assert "udvla-bench verify" in page.locator("#add").inner_text()


def test_studies_and_timings_have_their_tables(page):
    assert "219.3" in page.locator(".study").first.inner_text()
    assert page.locator(".study .plots img").first.evaluate("image => image.naturalWidth") > 0
    assert "Test GPU" in page.locator("#speed").inner_text()


def test_any_two_runs_are_compared_with_the_episodes_that_changed(page):
    page.get_by_role("link", name="Compare two runs").click()
    page.get_by_label("Baseline").select_option(label=AWKWARD)
    page.locator("select[name=b]").select_option(label="small")
    page.reload()
    assert page.locator("#changed").inner_text() == "What changed: 10 worse, 1 better"
    assert page.locator("#result b").inner_text().startswith("−0.37 [")
    assert (
        "more than noise" in page.locator("#result").inner_text() and page.locator("tbody tr").count() == 11
    )


def test_headings_stay_in_view(page):
    page.set_viewport_size({"width": 1200, "height": 300})
    table = page.locator(".board .scroll").first
    table.evaluate("table => table.scrollTop = 200")
    assert table.locator("thead").bounding_box()["y"] == pytest.approx(table.bounding_box()["y"], abs=1)


def test_the_dark_theme_follows_the_system(page):
    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50


def test_a_long_report_has_contents_and_its_counts_sort(page, tmp_path):
    runs = [
        chain_run(tmp_path / "a", [0] * 9 + [5] * 99 + [1] * 2, record=timed(1)),
        widowx_run(tmp_path / ("long" * 40), np.arange(96).reshape(4, 24) % 7 < [[7], [1], [3], [0]]),
    ]
    (tmp_path / "report.html").write_text(render_report(runs, "html"))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".contents a").count() == page.locator("section.card").count() > 3
    assert page.locator("td.name", has_text="longlong").first.bounding_box()["width"] < 700
    card = page.locator("section.card", has=page.get_by_role("button", name="Solved")).last
    card.get_by_role("button", name="Solved").click()
    column = card.locator(".titles th").all_inner_texts().index("Solved")
    solved = [
        int(re.match(r"\d+", row.locator("td").nth(column).inner_text())[0])
        for row in card.locator("tbody tr").all()
    ]
    assert solved == sorted(solved, reverse=True) and len(set(solved)) > 2


def test_plots_load(page):
    page.locator("summary").click()
    assert (
        page.locator(".board .plots img").evaluate_all("images => images.map(i => i.naturalWidth > 0)")
        == [True] * 3
    )


def test_a_runs_page_shows_its_protocol_failures_and_media(page):
    page.get_by_role("link", name=AWKWARD, exact=True).click()
    assert page.locator("h1").inner_text() == AWKWARD
    text = page.locator("main").inner_text()
    assert text.startswith("What failed: 1 of 100 chains")
    assert "step_limits.calvin" in text and "2 of 5 done, failed at push_blue_block_left" in text
    page.locator(".frames img").scroll_into_view_if_needed()
    page.wait_for_function("document.querySelector('.frames img').naturalWidth > 0")
    page.wait_for_function("document.querySelector('video').videoWidth > 0")
    page.get_by_role("link", name="Leaderboard").click()
    page.get_by_role("link", name="broken").click()
    assert "error: the simulator died" in page.locator(".failures").inner_text()


def test_pages_fit_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator("td.name em").first.is_visible()  # The evidence.
    for path in site.glob("**/*.html"):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
