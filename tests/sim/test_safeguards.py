import pytest
from safeguards import ROOT, SAFEGUARDS


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_each_safeguard_is_still_where_the_script_looks_for_it(name):
    path, replacements = SAFEGUARDS[name]
    text = (ROOT / path).read_text()
    assert [text.count(old) for old in replacements] == [1] * len(replacements)
