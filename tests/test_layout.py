"""The package stays easy to find one's way in. `lint-imports` checks its layers."""

from collections import Counter

from tests.helpers import ROOT


def test_no_folder_has_more_than_14_modules():
    sizes = Counter(str(path.parent.relative_to(ROOT)) for path in (ROOT / "hemseg").rglob("*.py"))
    assert len(sizes) > 10
    assert {folder: size for folder, size in sizes.items() if size > 14} == {}
