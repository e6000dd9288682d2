"""`rankscope import`, on files as people save them."""

import codecs
import copy
import gzip
import json

import pytest

LARGE = 2**64 - 3
THREADS = [
    {
        "pid": 41,
        "thread_id": LARGE,
        "thread_name": "größe 😀",
        "os_thread_id": None,
        "active": True,
        "owns_gil": False,
        "process_info": None,
        "frames": [
            {
                "name": "step",
                "filename": "/src/train.py",
                "module": None,
                "short_filename": "train.py",
                "line": 12,
                "locals": [{"name": "x", "addr": 2**63, "arg": True, "repr": None}],
                "is_entry": True,
                "is_shim_entry": False,
            },
            {
                "name": "'; DROP TABLE dumps; --",
                "filename": "libc.so.6",
                "module": "/lib/libc.so.6",
                "short_filename": None,
                "line": 0,
                "locals": None,
                "is_entry": False,
                "is_shim_entry": False,
            },
        ],
    }
]
TEXT = json.dumps(THREADS, indent=2, ensure_ascii=False)
ROWS = {
    "pyspy_stack_traces": [["d", 41, LARGE, "größe 😀", None, 1, 0]],
    "pyspy_frames": [
        ["d", LARGE, 0, "step", "/src/train.py", None, "train.py", 12, 1],
        ["d", LARGE, 1, "'; DROP TABLE dumps; --", "libc.so.6", "/lib/libc.so.6", None, 0, 0],
    ],
    "pyspy_local_variables": [["d", LARGE, 0, "x", 2**63, 1, None]],
}


def without_nulls(members):
    return {key: value for key, value in members.items() if value is not None}


SAVED = {
    "clean": TEXT.encode(),
    "bom and crlf": codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
    "powershell": (TEXT + "\n").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no bom": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "gzipped utf-16": gzip.compress(TEXT.encode("utf-16")),
    "two gzip members": gzip.compress(TEXT[:9].encode()) + gzip.compress(TEXT[9:].encode()),
    "no optional keys": json.dumps(json.loads(TEXT, object_hook=without_nulls)).encode(),
    "monarch": json.dumps({"Ok": {"pid": 41, "binary": "spy", "stack_traces": THREADS}}).encode(),
}


def rows(lab, sql):
    return [list(row.values()) for row in lab.json("query", sql)["rows"]]


def stored(lab):
    return {table: rows(lab, f"SELECT * FROM {table}") for table in ROWS}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_same_rows_however_it_was_saved(user_lab, form):
    (user_lab.dir / "dump").write_bytes(SAVED[form])
    assert user_lab.run("import", "dump", "--dump-id", "d", "--proc-ref", "ref").stdout == "d\n"
    assert stored(user_lab) == ROWS
    assert rows(user_lab, "SELECT pid, binary, proc_ref FROM pyspy_dumps") == [
        [41, "spy" if form == "monarch" else "", "ref"]
    ]


@pytest.mark.parametrize("live", [False, True])
def test_standard_input_is_imported_and_a_repeated_id_refused(lab, live):
    if live:
        lab.coordinator()
    lab.run("import", "-", "--dump-id", "d", input=TEXT)
    assert "already exists" in lab.run("import", "-", "--dump-id", "d", input=TEXT, status=1).stderr
    assert stored(lab) == ROWS


def test_a_bad_file_stores_nothing_and_does_not_stop_the_others(lab):
    bad = copy.deepcopy(THREADS) + THREADS
    bad[1] = {**bad[1], "frames": [{"name": "f", "filename": "f.py", "line": "7"}]}
    lab.script(json.dumps(bad), "bad.json")
    lab.script(TEXT, "good.json")
    result = lab.run("import", "bad.json", "absent.json", "good.json", status=1)
    assert 'bad.json: at $[1].frames[0]: "line" should be a whole number' in result.stderr
    assert "absent.json: cannot read it: no such file" in result.stderr
    assert rows(lab, "SELECT dump_id FROM pyspy_stack_traces") == [[result.stdout.strip()]]
    lab.run("import", "good.json", "good.json", "--dump-id", "d", status=2)


def test_each_process_of_a_file_is_a_dump_and_one_taken_id_refuses_them_all(lab):
    lab.run("import", "-", "--dump-id", "a/42", input=TEXT)
    both = json.dumps([THREADS[0], {**THREADS[0], "pid": 42}])
    lab.run("import", "-", "--dump-id", "a", input=both, status=1)
    lab.run("import", "-", "--dump-id", "b", input=both)
    assert rows(lab, "SELECT dump_id FROM dumps ORDER BY 1") == [["a/42"], ["b/41"], ["b/42"]]


def test_a_small_file_that_unpacks_without_end_is_refused(lab):
    (lab.dir / "large.gz").write_bytes(gzip.compress(b" " * 2**20) * 80)
    assert "more than 64 MiB" in lab.run("import", "large.gz", status=1).stderr
