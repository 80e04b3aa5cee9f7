"""Loading of config/site.yaml."""

import pytest

from snakesweep.plan.site import load_site


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_site_windows_encoding_is_parsed(project, encoding):
    path = project.write_file("config/site.yaml", "account: 1234\n\nresults: mes résultats \n")
    clean = load_site()
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert load_site() == clean
    assert (clean.account, clean.results) == ("1234", "mes résultats")
