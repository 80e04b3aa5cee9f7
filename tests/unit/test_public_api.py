"""The names that `snakesweep` exports."""

import pickle
import subprocess
import sys

import snakesweep
from snakesweep import AttributeDict


def test_exported_names_resolve_and_others_do_not():
    assert [getattr(snakesweep, name).__name__ for name in snakesweep.__all__] == snakesweep.__all__
    assert set(snakesweep.__all__) <= set(dir(snakesweep))
    assert not hasattr(snakesweep, "PruningClient")


def test_package_import_loads_no_other_module():
    code = "import sys; old = {*sys.modules}; import snakesweep; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "snakesweep\n"


def test_attribute_dict_pickles_with_public_path():
    data = pickle.dumps(AttributeDict(lr=1), protocol=2)
    assert b"csnakesweep\nAttributeDict\n" in data
    assert pickle.loads(data).lr == 1


def test_attribute_dict_unpickles_from_format_1_path():
    assert pickle.loads(b"csnakesweep.run.trial\nAttributeDict\n.") is AttributeDict
