"""Whatever a file holds, its command answers with strict JSON or refuses in one line."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from dasklimits.readers.steps import REFERENCE

many = settings(max_examples=settings().max_examples * 3)

TIMINGS = b"Title\nworkers;seconds\n1;100,5\n2;55\n4;32,5\n8;21\n"
PIECES = [*(bytes([c]) for c in b"\n\r\t\"',;|.-e09[]{}=#:\\\0\xff"), b"nan", b"1e400", b"true"]

extreme = st.sampled_from([1e-12, 1e-6, 1, 2, 1e9, 1e18]) | st.floats(0.01, 1000)
sizes = st.sampled_from([1, 1.0000001, 10**8]) | st.integers(1, 64)


@st.composite
def damaged(draw, sound):
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(sound)))
        piece = draw(st.sampled_from(PIECES) | st.binary(max_size=4))
        sound = sound[:at] + piece + sound[at + draw(st.integers(0, 6)) :]
    return sound


def check_fit(found):
    for law in ("amdahl", "gustafson", "multi_user"):
        if found and found.get(law):
            assert 0 <= found[law]["serial_fraction"] <= 1


def check_model(found):
    if found:
        assert 0 <= found["serial_fraction"] <= 1
        assert all(0.999 < row["speedup"] <= row["units"] for row in found["speedups"])


@many
@given(damaged(TIMINGS) | st.binary())
def test_damaged_timings(fit, content):
    check_fit(fit.answers_or_refuses(content))


@many
@given(
    st.sampled_from(["users,seconds", "cores,seconds", "cores,speedup", "load,throughput"]),
    st.lists(st.tuples(sizes, extreme), min_size=1, max_size=7),
)
def test_extreme_timings(fit, header, rows):
    content = "\n".join([header, *(f"{size},{value:.9e}" for size, value in rows)])
    check_fit(fit.answers_or_refuses(content, *(["--nodes", 4] if "users" in header else [])))


@many
@given(damaged(REFERENCE.read_bytes()) | st.binary())
def test_damaged_step_lists(model, content):
    check_model(model.answers_or_refuses(content))


@many
@given(
    st.fixed_dictionaries(
        {"rows": sizes, "rows_per_group": sizes},
        optional=dict.fromkeys(["row_bytes", "machine_gib", "coordination_items"], extreme),
    ),
    st.lists(
        st.fixed_dictionaries(
            {"divisible": st.booleans()},
            optional=dict.fromkeys(["touches", "per_row", "per_row_group"], extreme | st.just(0)),
        ),
        max_size=3,
    ),
)
def test_extreme_step_lists(model, job, steps):
    tables = [[f"{key} = {json.dumps(value)}" for key, value in t.items()] for t in (job, *steps)]
    check_model(model.answers_or_refuses("\n[[step]]\n".join(map("\n".join, tables))))
