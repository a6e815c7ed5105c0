"""The manual's links, and its pages that need no FEniCS, against formulas and known populations."""

import re

import numpy as np
import pages
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

from demos import introduction

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# Two bars, by the formulas for Gaussians: the gain C Aᵀ / (A C Aᵀ) is (0.8, 0.2).
MUD_POINT = 1 + 0.2 * np.array([0.8, 0.2])
UPDATED_SD = np.sqrt([0.04, 0.01] - np.array([0.8, 0.2]) ** 2 * (0.05 - 0.01))


def test_the_introduction_gets_the_exact_update_by_hand_and_by_solve():
    page = pages.check("docs/introduction.md")
    assert_allclose([page["a"].mean(), page["b"].mean()], MUD_POINT, atol=0.003)
    assert_allclose([page["a"].std(), page["b"].std()], UPDATED_SD, rtol=0.02)
    assert_allclose(page["result"].mud_point, MUD_POINT, rtol=1e-5)
    assert 1 / 3 < page["observed"].sf(np.quantile(page["totals"], 0.99)) < 1 / 2  # beyond Bayes's 99% limit


def test_the_introductions_pictures(tmp_path):
    draws = introduction.main(20_000, tmp_path)
    assert_allclose(draws["updated"].std(axis=0), UPDATED_SD, rtol=0.03)
    assert draws["posterior"].sum(axis=1).std() == pytest.approx((1 / 0.05 + 50 / 0.01) ** -0.5, rel=0.03)
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_a_simulator_gives_the_peak_of_the_true_patients():
    page = pages.check("docs/recipes/simulator.md")
    peaks, predicted = [page["peak"](m) for m in page["patients"]], page["highest"]
    assert predicted.std.value == pytest.approx(np.std(peaks[: len(page["table"])], ddof=1), rel=0.05)
    assert predicted.quantile(0.99).low < np.quantile(peaks, 0.99) < predicted.quantile(0.99).high


def test_the_diagnosed_mud_point_is_the_least_squares_fit():
    """With every parameter's direction kept, nothing pulls toward the initial mean."""
    page = pages.check("docs/diagnostics.md")
    observed = page["observed"]
    fit = scipy.optimize.least_squares(
        lambda m: (page["concentration"](m) - observed.mean()) / observed.std(), page["initial_mean"], diff_step=1e-3
    )
    assert_allclose(page["result"].mud_point, fit.x, atol=2e-3)


def test_the_initial_density_matters_only_where_no_gauge_sees():
    page = pages.check("docs/recipes/initial-density.md")
    seen, unseen = zip(*page["quantiles"].values(), strict=True)
    assert all(figure.low < page["truth"][0] < figure.high for figure in seen)
    assert_allclose([figure.value for figure in seen], seen[0].value, rtol=0.03)
    assert unseen[-1].high - unseen[-1].low > 3 * (unseen[0].high - unseen[0].low)
    assert all(figure.low < page["truth"][1] < figure.high for figure in unseen[2:])


def test_operators_find_the_wall_that_made_the_data():
    page = pages.check("docs/functions.md")
    assert np.linalg.norm(page["result"].mud_point - page["truth"]) < 0.15 * np.linalg.norm(page["truth"])


def test_the_arrays_page():
    page = pages.check("docs/arrays.md")
    assert_allclose([np.mean(page["updated"] ** 5), np.std(page["updated"] ** 5)], [0.25, 0.1], atol=0.005)
    assert_allclose([page["p"].mean(page["x"][:, 0]).item(), page["p"].mean().sum()], [0.3, 1], atol=0.03)


def test_every_page_with_code_has_a_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in pages.ROOT.glob("tests/**/test_*pages.py"))
    assert [page for page in pages.PAGES if pages.code(page) and f'"{page}"' not in tests] == []


@pytest.mark.parametrize("page", [*pages.PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    def exists(path, anchor):
        target = (pages.ROOT / page).parent / path if path else pages.ROOT / page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
        return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", pages.read(page))
    assert [link for link in links if not exists(*link)] == []
