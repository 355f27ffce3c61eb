"""A mapped file is blamed only for a write that was aimed at it."""

import pytest
from support import answer


@pytest.fixture
def findings_of(built, tmp_path):
    weights = tmp_path / "weights.bin"
    weights.write_bytes(bytes(1 << 20))

    def run(mode):
        program = built("neighbours.c", "neighbours", "-O2")
        (failure,) = answer("run", "--", program, mode, weights)["failures"]
        return {finding["id"]: finding for finding in failure["findings"]}

    return run


def test_a_write_in_place_is_the_programs_mistake(findings_of):
    found = findings_of("in-place")
    assert list(found) == ["read-only-mapping"]
    assert (found["read-only-mapping"]["confidence"], found["read-only-mapping"]["user_error"]) == (
        "certain",
        True,
    )


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("index", {"unchecked-index", "wild-pointer"}),
        ("index-to-constant", {"unchecked-index", "wild-pointer"}),
        ("indexed-overrun", {"unchecked-index", "past-the-end"}),
        ("header", {"wild-pointer"}),
    ],
)
def test_a_file_that_was_hit_by_chance_is_not_blamed(findings_of, mode, expected):
    assert findings_of(mode).keys() == expected


@pytest.mark.parametrize("mode", ["overrun", "strided-overrun"])
def test_an_overrun_into_a_files_start_is_named_as_the_other_reading(findings_of, mode):
    finding = findings_of(mode)["read-only-mapping"]
    assert "overrun" in finding["summary"] and finding["confidence"] == "likely"
    assert not finding.get("user_error")
