from tests.fields.reference import page
from tests.support import ROOT


def test_the_reference_is_current():
    assert (ROOT / "docs/fields.md").read_text() == page(), "run the command in the page's first line"
