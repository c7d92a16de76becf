import logging
import os
import subprocess
import sys

import pandas as pd
import pytest

from app.console import command, print_table
from scaleproof.__main__ import COMMANDS, main
from scaleproof.errors import UserError
from scaleproof.tensorflow_setup import load_tensorflow


def failing(error):
    @command
    def run():
        logging.getLogger("pipelines.example").info("a note on [bold]x")
        raise error

    with pytest.raises(SystemExit) as stop:
        run()
    return stop.value.code


def test_a_mistake_ends_with_status_2_and_its_message_as_plain_text(capsys):
    assert failing(UserError("No class [/red]\x1b[2J.")) == 2
    assert capsys.readouterr() == ("", "a note on [bold]x\nError: No class [/red]\\x1b[2J.\n")


def test_an_interrupt_ends_with_status_130_and_its_advice(capsys):
    interrupt = KeyboardInterrupt()
    interrupt.add_note("To go on: resume")
    assert failing(interrupt) == 130
    assert capsys.readouterr().err.endswith("Interrupted.\nTo go on: resume\n")


def test_a_bug_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError):
        command(lambda: 1 / 0)()


def test_tables_keep_text_whole(capsys):
    name = "[link=x]" + "long " * 40 + ":smile:"
    print_table(pd.DataFrame({"class": [name], "images": [3]}), "[b]Title")
    printed = capsys.readouterr().out
    assert name in printed
    assert printed.startswith("[b]Title\n")


def test_an_unknown_command_lists_the_real_ones(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["trian"])
    assert "train" in capsys.readouterr().err


def test_help_for_every_command_loads_nothing_heavy():
    script = """
import contextlib, sys
from scaleproof.__main__ import COMMANDS, main
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
sys.exit(" ".join({"tensorflow", "keras", "pandas", "sklearn"} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for name in COMMANDS:
        assert f"usage: scaleproof {name}" in result.stdout


@pytest.mark.parametrize(("chosen", "used"), [(None, "true"), ("false", "false")])
def test_gpu_memory_is_taken_as_needed_unless_the_user_chose(chosen, used, monkeypatch):
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", chosen or "")
    if chosen is None:
        monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
    load_tensorflow()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == used
