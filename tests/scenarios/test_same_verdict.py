"""The loader and the report judge a record alike, also after random changes. test_twins.py has fixed cases."""

import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from opsbuild._runtime import records

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["schema", "needs", *records._SHAPE]), inner)
    ),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_stray_bytes_are_no_record_and_no_exception(data):
    assert records.parse_record(data) in ("damaged", "too_new")


def _refusals(names):
    import opsbuild

    verdicts = {}
    for name in names:
        try:
            opsbuild.load(name)
            verdicts[name] = ["ready", None, None]
        except opsbuild.OpUnavailable as refusal:
            verdicts[name] = [refusal.status, refusal.cause, refusal.kind]
    return verdicts


def test_records_changed_at_random_get_the_same_verdict_in_the_same_words(built_for_cuda, fake_driver):
    shop, chance = built_for_cuda, random.Random(1)
    original = json.loads(shop.record_file().read_text())
    values = [
        None,
        True,
        0,
        2,
        -1,
        1.0,
        2**64,
        "",
        "x",
        "..",
        "2.9",
        "3.4.99",
        "12.8",
        "13.9",
        "99",
        [],
        [1],
        ["avx9"],
        {},
    ]
    values += [["8.0"], ["8.0+PTX"], ["8.6", "9.0a"], ["sm_90"], ["9.0f"], ["10.0f+PTX"]]
    names = [f"op{number}" for number in range(400)]
    for name in names:
        for variant in range(chance.choice([1, 1, 2])):
            record = {**json.loads(json.dumps(original)), "name": name, "manifest": "", "published_ns": variant}
            table = chance.choice([record, record["checksum"], *[record["needs"]] * 5])
            key = chance.choice(sorted(set(table) - {"module", "manifest", "dependencies", "cuda_left_out"}))
            fitting = [value for value in values if type(value) is type(table[key]) and key != "operators"]
            table[key] = chance.choice(fitting if fitting and chance.random() < 0.8 else values[:7])
            shop.write(shop.prefix / "records" / name / f"{variant}.json", json.dumps(record))
    gpus = fake_driver("9.0", "10.3", version=13020)
    reported = {row["name"]: [row["status"], row["reason"], row["kind"]] for row in shop.report(env=gpus)["ops"][1:]}
    assert shop.in_child(_refusals, names, env=gpus) == reported
    assert {status for status, *_ in reported.values()} == {"ready", "mismatch", "damaged"}
