import pytest

from tracker.core.errors import InputError
from tracker.intake import job_list

CLEAN = '{"command": ["echo", "é"], "name": "a"}\n{"command": "make all", "cpus": 2}\n'


def read(content, **defaults):
    content = content.encode() if isinstance(content, str) else content
    return [request for _, request in job_list.read(content, "jobs.jsonl", defaults)]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n \n"),
        CLEAN.strip(),
        CLEAN.replace('"cpus": 2', '"CPUs ": "2", "time": null'),
    ],
    ids=["BOM", "UTF-16", "CRLF", "CR", "blank lines", "no last newline", "loose keys"],
)
def test_a_file_as_people_save_it_reads_the_same(saved):
    assert read(saved) == read(CLEAN)


def test_options_are_defaults_and_tables_are_merged():
    row = '{"command": "x", "cpus": 8, "label": {"v": 1.10}, "scheduler-option": "--exclusive"}'
    (request,) = read(row, cpus="2", memory="1G", label=("a=b=c",), scheduler_option=("--qos=x",))
    assert (request.cpus, request.memory) == (8, 1024)
    assert request.labels == {"a": "b=c", "v": "1.10"}
    assert request.scheduler_options == ("--qos=x", "--exclusive")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"command": "x",}', "not JSON"),
        ("name,command", "one JSON object"),
        ('["echo"]', "one JSON object"),
        ('{"comand": "x"}', "unknown option 'comand'; did you mean 'command'"),
        ('{"command": "x", "mem": "1G"}', "did you mean 'memory'"),
        ('{"name": "x"}', "either a script or a command"),
        ('{"script": "a", "command": "b"}', "either a script or a command"),
        ('{"command": []}', "command: must not be empty"),
        ('{"command": ["a\\u0000"]}', "NUL"),
        ('{"command": "x", "cpus": 0}', "cpus: should be greater"),
        ('{"command": "x", "cpus": true}', "cpus: should be a valid integer"),
        ('{"command": "x", "time": "soon"}', "time: 'soon' is not a time limit"),
        ('{"command": "x", "name": "a\\nb"}', "name: .* one line"),
        ('{"command": "x", "env": {"A B": "c"}}', "not the name of a variable"),
        ('{"command": "x", "array": "3-1"}', "3-1 has no tasks"),
        ('{"command": "x", "cpus": 1, "cpus": 2}', "'cpus' is given twice"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, message):
    with pytest.raises(InputError, match=rf"^jobs\.jsonl, line 4: .*{message}"):
        read(f"{CLEAN}\n{row}\n")


def test_another_encoding_is_named_as_the_cause():
    with pytest.raises(InputError, match="line 1: this is not UTF-8"):
        read(CLEAN.encode("latin-1"))


def test_a_bad_variable_is_not_quoted():
    with pytest.raises(InputError, match="NAME=VALUE") as caught:
        read('{"command": "x", "env": ["hunter2"]}')
    assert "hunter2" not in str(caught.value)
