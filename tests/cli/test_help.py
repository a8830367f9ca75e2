import re

import click

from mcdist.cli.train import train


def test_train_help_lists_everyday_options_first_and_every_option_once():
    context = click.Context(train)
    text = train.get_help(context)
    options = [param for param in train.get_params(context) if isinstance(param, click.Option)]
    assert sorted(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M)) == sorted(
        next(flag for flag in option.opts if flag.startswith("--")) for option in options
    )
    title, *lines = text.split("\n\n")[2].splitlines()
    flags = {line.split()[0] for line in lines}
    assert title == "Everyday options:"
    assert {"--target", "--test", "--group", "--cost", "--run"} <= flags and "--sweeps" not in flags
