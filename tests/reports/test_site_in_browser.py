import shutil

import numpy as np
import pytest

from tests.reports.runs import AWKWARD, ERROR, chain_run, timed
from udvla_bench.reporting.leaderboard.site import write_leaderboard
from udvla_bench.running.video import VideoWriter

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
    write_leaderboard([run, broken], folder / "written")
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


def test_rows_filter_by_words_and_by_kind(page):
    page.get_by_role("searchbox").fill("FAST-dvla paper")
    assert names(page) == ["UD-VLA + Fast-dVLA"] and page.locator(".board:visible").count() == 1
    page.get_by_role("combobox").select_option(label="Run records")
    assert page.get_by_text("No row matches.").is_visible()
    page.get_by_role("searchbox").fill("")
    assert len(names(page)) == 2


def test_plots_load(page):
    page.locator("summary").click()
    assert (
        page.locator(".plots img").evaluate_all("images => images.map(i => i.naturalWidth > 0)") == [True] * 3
    )


def test_a_runs_page_shows_its_protocol_failures_and_media(page):
    page.get_by_role("link", name=AWKWARD, exact=True).click()
    assert page.locator("h1").inner_text() == AWKWARD
    text = page.locator("main").inner_text()
    assert "step_limits.calvin" in text and "2 of 5 done, failed at push_blue_block_left" in text
    page.locator(".frames img").scroll_into_view_if_needed()
    page.wait_for_function("document.querySelector('.frames img').naturalWidth > 0")
    page.wait_for_function("document.querySelector('video').videoWidth > 0")
    page.get_by_role("link", name="Leaderboard").click()
    page.get_by_role("link", name="broken").click()
    assert "error: the simulator died" in page.locator(".failures").inner_text()


def test_pages_fit_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    for path in site.glob("**/index.html"):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
