"""A newcomer who follows the tutorial, in one shell, sees what it shows."""

from tests.support.manual import EXAMPLES, every

PAGE = "docs/tutorial.md"
BLOCKS = sorted(every("sh", PAGE) + every("console", PAGE), key=EXAMPLES.index)
NEXT_BLOCK = "--- next block ---"


def commands_and_output(block):
    """Split a block. A command whose output is shown may exit with 1, as a failed wait does."""
    if block.language == "sh":
        return block.text, []
    lines = block.text.splitlines()
    commands = [f"{line[2:]} || [ $? = 1 ]\n" for line in lines if line.startswith("$ ")]
    return "".join(commands), [line for line in lines if not line.startswith("$ ")]


def test_the_tutorial_can_be_followed(reader):
    scripts, shown = zip(*map(commands_and_output, BLOCKS), strict=True)
    start = "exec 2>&1\ntrap 'TRACKER_CONFIG=~/tutorial/tracker.toml tracker stop || :' EXIT\n"
    printed = reader.follow(start + f"echo {NEXT_BLOCK}\n".join(scripts))
    for expected, output in zip(shown, printed.split(NEXT_BLOCK), strict=True):
        lines = iter(output.splitlines())
        assert all(line in lines for line in expected), output
    assert not reader.state.exists()
