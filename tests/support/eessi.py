"""This module writes what the EESSI bot's event handler writes, and parses its comments.

The parsing follows the bot's `status` command.
"""

TARBALL = "eessi-2023.06-software-linux-x86_64-generic-17.tar.gz"
GOOD_OUTPUT = f"== building\nNo missing modules!\n/eessi_bot_job/{TARBALL} created!\n"


def first_comment(native_id):
    return (
        "A build on `test-bot`\nOn: `generic`\nFor: `generic`\nIn: `/jobs/pr_7`\n"
        "|date|job status|comment|\n|----------|----------|------------------------|\n"
        f"|Mar 01 11:59:58 UTC 2026|submitted|job id `{native_id}` is on hold|"
    )


def write_metadata(folder, native_id, repo, pull, comment_id=None):
    comment = f"pr_comment_id = {comment_id}\n" if comment_id else ""
    text = f"[PR]\nrepo = {repo}\npr_number = {pull}\n{comment}\n"
    (folder / f"_bot_job{native_id}.metadata").write_text(text)


def rows(body):
    """Return the status and text of each table row after the row for the submission."""
    table = body[body.index("|") : body.rindex("|") + 1]
    cells = [line.strip().split("|") for line in table.split("\n")]
    assert {len(row) for row in cells} == {5}
    return [(status, text) for _, _, status, text, _ in cells[3:]]


def statuses(body):
    return [status for status, _ in rows(body)]


def result(body):
    (text,) = [text for status, text in rows(body) if status == "finished"]
    return next(word for word in ("FAILURE", "SUCCESS", "UNKNOWN") if word in text)
