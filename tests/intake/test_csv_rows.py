import pytest

from tracker.core.errors import InputError
from tracker.intake import job_list

CLEAN = 'name,command,cpus,label.size\nfirst,"echo a,b",2,1.10\nsecond,make é,,\n'
AS_JSON = (
    '{"name": "first", "command": "echo a,b", "cpus": 2, "labels": {"size": "1.10"}}\n'
    '{"name": "second", "command": "make é"}'
)
SEMICOLONS = "name;command;cpus;label.size\nfirst;echo a,b;2;1.10\nsecond;make é;;\n"


def read(content):
    content = content.encode() if isinstance(content, str) else content
    return [request for _, request in job_list.read(content, "jobs.csv", {})]


SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": SEMICOLONS,
    "Excel's hint": f"sep=;\n{SEMICOLONS}",
    "Unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "loose headers": CLEAN.replace("name,command,cpus,label", " Name, Command ,CPUs,Label"),
    "empty rows": f"\n,,,\n{CLEAN},,,\n\n".replace("\nsecond", "\n , , ,\nsecond"),
    "a title": f'Sweep of 1 March, "final,,,\nname,,,\n\n{CLEAN}',
    "a title that could be a header": f"Command\n{CLEAN}",
    "empty columns": SEMICOLONS.replace("\n", ";;\n"),
    "short rows": CLEAN.removesuffix(",,\n"),
    "two files joined": CLEAN.replace("\nsecond", "\n\ufeffname,command,cpus,label.size\nsecond"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_sheet_as_people_save_it_gives_the_same_jobs(form):
    assert read(SAVED[form]) == read(AS_JSON)


def test_cells_that_hold_several_things():
    first, second, third = read(
        "Script;Args;Env;env.B;After OK;Hold;command\n"
        "run.sh;--size 64 'a b';A=1 C='x y';2;3,4;TRUE;\n"
        ';;;;;no;["echo", "a b"]\n'
        ";;;;;;[ -e file ]\n"
    )
    assert (first.args, first.env) == (("--size", "64", "a b"), {"A": "1", "C": "x y", "B": "2"})
    assert (first.after_ok.typed, first.hold, second.hold) == (("3", "4"), True, False)
    assert (second.command, third.command[-1]) == (("echo", "a b"), "[ -e file ]")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\ncommand,cpsu\nx,1", "line 2: unknown column 'cpsu'; did you mean 'cpus'"),
        ("command,size\nx,1", r"write label\.size or env\.SIZE"),
        ("command,Name,name\nx", "line 1: the column 'name' is there twice"),
        ("name,cmd\na,x", "a `script` or `command` column"),
        ("command\necho a,b", "line 2: cell 2 has no heading"),
        ('command\nx\n"echo a\ny\n', "line 3: a quote is not closed"),
        ('command,cpus\n"two\nlines",1\nx,many', "line 4: cpus: should be a valid integer"),
        ("command;memory\nx;1,5G", "line 2: memory: '1,5G'"),
        ("command;memory\nx;64.000", "line 2: memory: '64.000' may mean 64000 or 64"),
        ("command;time\nx;1.440m", "line 2: time: '1.440' may mean 1440 or 1.44"),
        ('command,array\nx,"1-1,000"', "line 2: array: '1,000' may be one number or two"),
        ("command,cpus\nx,2\nTotal,2", "line 3: 'Total' looks like the end of the table"),
        ("command,name\n\n", "no jobs"),
        ("command\nx\né".encode("cp1252"), "line 3: this is not UTF-8"),
        (b"PK\3\4\xff", "is a workbook"),
    ],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_too_many_rows_are_refused_with_the_limit():
    with pytest.raises(InputError, match="more than 500,000 rows"):
        read("command\n" + "x\n" * 500_001)
