"""Completion, set up as the manual says, and typed into each real shell."""

import pytest

from tests.support import sandboxes
from tests.support.manual import the
from tests.support.terminal import converse

SET_UP = {it: the(it, "docs/deployment.md#shell-completion") for it in ("bash", "zsh", "fish")}


def offered(reader, line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    printed = reader.follow("tracker", env=words | {"_TRACKER_COMPLETE": "bash_complete"})
    return [item.removeprefix("plain,") for item in printed.split()]


@pytest.mark.parametrize("shell", SET_UP)
def test_tab_completes_a_command_an_option_a_cluster_and_a_file(reader, shell):
    sandboxes.program(shell)
    reader.write(".zshrc", "autoload -Uz compinit && compinit -u\n")
    reader.write("solve.sh", "true")
    (reader.folder / ".local/share/fish/generated_completions").mkdir(parents=True)  # Or it would.
    reader.follow(SET_UP[shell], (shell, "-c"))

    def start(terminal):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        return reader.spawn("setsid", "--ctty", shell, "-i", env={"TERM": "xterm"}, **streams)

    status, shown = converse(start, "tracker su\t--clu\th\tsol\t; exit\n")
    assert status == 0, shown
    assert [(job.cluster, job.name) for job in reader.api.list()] == [("hpc", "solve.sh")]


def test_states_and_schedulers_are_offered_and_nothing_is_made(reader):
    assert offered(reader, "tracker stats --state f") == ["finished", "failed"]
    reader.config.write_text("not TOML")
    assert offered(reader, "tracker list --cluster ") == []
    reader.config.unlink()
    assert offered(reader, "tracker adopt --cluster s") == ["slurm"]
    assert not reader.state.exists()
