import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasklimits.analysis.fits import fit_scaling

SIZES = (1, 2, 4, 8, 16, 32)
SDM91 = {1: 64.9, 18: 995.9, 36: 1652.4, 72: 1853.2, 108: 1828.9, 144: 1775, 216: 1702.2}


def table(header, values):
    return "\n".join([header, *(f"{size},{value}" for size, value in values.items())])


def amdahl_seconds(fraction, sizes=SIZES):
    return {n: 100 * (fraction + (1 - fraction) / n) for n in sizes}


def test_the_published_usl_coefficients(fit):
    found = fit.json(table("load,throughput", SDM91))
    published = {"alpha": 0.0277285, "beta": 0.0001044, "gamma": 89.995233, "peak": 96.52}
    assert {name: found["usl"][name] for name in published} == pytest.approx(published, rel=1e-3)
    assert found["supported"] == "usl"
    assert found["usl"]["residuals"][0] == pytest.approx(64.9 / 89.995233 - 1, rel=1e-3)
    text = fit.text(table("load,throughput", SDM91))
    assert "overhead, not serial work" in text
    assert "do not plan by its ceiling" in text
    assert text.count(", no fit") == 2


def test_the_page_holds_the_fits(fit, tmp_path):
    fit.text(table("load,throughput", SDM91), "--html", tmp_path / "fit.html")
    assert "96.52" in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_karp_flatt_follows_its_formula(fit):
    found = fit.json(table("load,throughput", SDM91))["karp_flatt"]
    expected = {p: (64.9 / x - 1 / p) / (1 - 1 / p) for p, x in SDM91.items() if p > 1}
    assert {row["units"]: row["serial_fraction"] for row in found} == pytest.approx(expected)


@pytest.mark.parametrize("sizes", [SIZES, (4, 8, 24, 64)])
@pytest.mark.parametrize("measure", ["seconds", "speedup", "throughput"])
def test_every_measure_gives_the_serial_fraction_back(fit, measure, sizes):
    seconds = amdahl_seconds(0.1, sizes)
    scale = {"speedup": seconds[sizes[0]], "throughput": 7000}.get(measure)
    values = {n: scale / t if scale else t for n, t in seconds.items()}
    found = fit.json(table(f"workers,{measure}", values))
    assert found["amdahl"]["serial_fraction"] == pytest.approx(0.1)
    assert found["amdahl"]["ceiling"] == pytest.approx(10)
    assert all(row["serial_fraction"] == pytest.approx(0.1) for row in found["karp_flatt"])
    assert (found["supported"], found["usl"]["peak"]) == ("amdahl", None)


def test_speedups_need_no_row_for_one_unit(fit):
    found = fit.json("processors,speedup\n2,1.91\n8,6.05\n64,16.44\n1024,21.35")
    assert found["amdahl"]["serial_fraction"] == pytest.approx(0.0459, abs=1e-4)


def test_gustafsons_law_for_a_job_that_grows(fit):
    scaled = {n: n - 0.008 * (n - 1) for n in (1, 16, 256, 1024)}
    assert fit.json("processors,speedup\n1024,1016")["gustafson"][
        "serial_fraction"
    ] == pytest.approx(0.008, abs=3e-4)
    weak = table("nodes,seconds", {n: 50 * n / speedup for n, speedup in scaled.items()})
    found = fit.json(weak, "--weak")
    assert found["gustafson"]["serial_fraction"] == pytest.approx(0.008)
    assert found["supported"] == "gustafson"


@given(st.floats(0.001, 0.5), st.floats(1e-4, 0.01), st.floats(1e-6, 1e9))
def test_exact_usl_data_gives_its_coefficients_back(alpha, beta, gamma):
    samples = [(n, gamma * n / (1 + alpha * (n - 1) + beta * n * (n - 1))) for n in SIZES]
    usl = fit_scaling(samples, "throughput").to_dict()["usl"]
    assert (usl["alpha"], usl["beta"], usl["gamma"]) == pytest.approx((alpha, beta, gamma), 1e-4)


def test_intervals_hold_the_truth_and_noise_is_not_taken_for_overhead():
    noise = random.Random(0)
    held = supported = 0
    for _ in range(60):
        runs = [*amdahl_seconds(0.1).items()] * 3
        found = fit_scaling([(n, t * noise.lognormvariate(0, 0.03)) for n, t in runs])
        low, high = found.fits["amdahl"].curve.alpha.interval
        assert high - low < 0.05
        held += low <= 0.1 <= high
        supported += found.supported == "amdahl"
    assert held >= 54
    assert supported >= 54


def test_perfect_scaling_has_no_ceiling(fit):
    found = fit.json(table("workers,seconds", amdahl_seconds(0)))
    assert (found["amdahl"]["serial_fraction"], found["amdahl"]["ceiling"]) == (0, None)


def test_no_gain_is_wholly_serial(fit):
    found = fit.json(table("workers,seconds", amdahl_seconds(1)))
    assert found["amdahl"]["ceiling"] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("seconds", "absent", "statement"),
    [
        ({1: 100, 2: 40, 4: 15, 8: 6}, ["amdahl", "usl", "supported"], "superlinear"),
        ({1: 100, 4: 40}, ["usl", "supported"], "Too few points"),
        ({1: 10, 2: 12, 4: 16, 8: 24}, ["amdahl", "gustafson"], "slower than the smallest"),
        ({1: 10, 2: 30}, ["amdahl", "usl"], "slower than the smallest"),
        ({1: 100, 2: 55, 3: 99, 4: 30, 5: 95, 6: 25}, ["supported"], "No law describes"),
    ],
)
def test_data_outside_a_law_gets_a_statement_instead_of_a_number(fit, seconds, absent, statement):
    timings = table("workers,seconds", seconds)
    found = fit.json(timings)
    assert [found[name] for name in absent] == [None] * len(absent)
    assert statement in " ".join(found["statements"])
    assert statement in fit.text(timings)


def test_one_size_is_refused(fit):
    assert "Too few points" in fit.refusal("workers,seconds\n4,10\n4,11")


@pytest.mark.parametrize(
    ("nodes", "parallel", "fraction"),
    [
        (3, 0.8, 0.478),
        (4, 1.0667, 0.407),
        (8, 2.1333, 0.256),
        (17, 4.5333, 0.139),
        (26, 6.9333, 0.096),
    ],
)
def test_the_reference_multi_user_split(fit, nodes, parallel, fraction):
    found = fit.json("users,seconds\n1,1\n4,1.8", "--nodes", nodes)["multi_user"]
    assert round(found["serial_s"], 4) == 0.7333
    assert round(found["serial_share_of_wall"], 2) == 0.73
    assert round(found["parallel_s"], 4) == parallel
    assert round(found["serial_fraction"], 3) == fraction


def test_four_users_fill_four_nodes_and_a_fifth_adds_time_in_proportion(fit):
    timings = "users,seconds\n1,1\n4,1.8\n5,2.25"
    found = fit.json(timings, "--nodes", 4)
    assert round(found["multi_user"]["serial_s"], 4) == 0.7333
    assert [load["busy"] for load in found["loads"]] == pytest.approx([0.45, 1, 1])
    assert found["loads"][2]["model_s"] == pytest.approx(1.8 * 5 / 4)
    text = fit.text(timings, "--nodes", 4)
    assert "one user leaves 55% of the pool idle" in text
    assert "full at 4 users" in text


def test_a_relay_hides_behind_perfect_multi_user_scaling(fit):
    found = fit.json("users,seconds\n1,20\n4,20", "--nodes", 4)["multi_user"]
    assert (found["serial_s"], found["serial_fraction"]) == (20, 1)
    spread = fit.json("users,seconds\n1,5\n4,20", "--nodes", 4)["multi_user"]
    assert (spread["serial_s"], spread["parallel_s"], spread["full_at_users"]) == (0, 20, 1)


@pytest.mark.parametrize("wall", [0.9, 4.5])
def test_users_outside_the_model(fit, wall):
    found = fit.json(f"users,seconds\n1,1\n4,{wall}", "--nodes", 4)
    assert found["multi_user"] is None
    assert "do not fit the model" in found["statements"][0]


def test_nodes_go_with_users(fit):
    assert "--nodes N" in fit.refusal("users,seconds\n1,1\n4,1.8")
    assert "Leave it out" in fit.refusal("workers,seconds\n1,2\n4,1", "--nodes", 4)
    assert fit.json(table("users,throughput", SDM91))["supported"] == "usl"
