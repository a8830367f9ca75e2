import pytest

from mcdist.config import TrainConfig
from mcdist.data.options import TableOptions


def test_config_parses_command_line_text():
    config = TrainConfig(target="y", time="2m", test="0.25", missing="?", chains="1e1", cv=None)
    assert (config.target, config.time, config.test, config.cv) == (("y",), 120, 0.25, None)
    assert config.table_options == TableOptions(missing=("?",))
    assert config.owned_options == {"chains": 10}


def test_config_rejects_unknown_option():
    with pytest.raises(TypeError, match="no option called 'chians'"):
        TrainConfig(chians=2)
