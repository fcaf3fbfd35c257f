import io
import json
import os
import pickle
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from brmspy.errors import BrmspyError, BrmspyWarning
from brmspy.storage import Derived, archive, load_result, reuse_or_compute, storable
from brmspy.storage.files import save
from brmspy.storage.reuse import ANY

pytestmark = pytest.mark.filterwarnings("error")

PRELUDE = """
import os, sys, time
from dataclasses import dataclass
import numpy as np
from brmspy.storage import reuse_or_compute, storable
from brmspy.storage.files import save

@storable("test_note")
@dataclass(frozen=True)
class Note:
    values: object
"""


@storable("test_note")
@dataclass(frozen=True)
class Note:
    values: object
    added_later: int = 7


@pytest.fixture
def path(tmp_path):
    return save(Note(np.arange(20.0)), tmp_path / "note")


def start(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + textwrap.dedent(script), *arguments], **options)


def rewrite(path, name, change, compression=zipfile.ZIP_STORED, seal=True):
    with zipfile.ZipFile(path) as old:
        members = {each: old.read(each) for each in old.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w", compression) as new:
        header = json.loads(members.pop("header.json"))
        for each, content in members.items():
            new.writestr(each, content)
        new.writestr(
            "header.json", json.dumps(header | ({"checksum": archive.checksum(new)} if seal else {}))
        )


def run(path, calls, **inputs):
    def compute(_):
        calls.append(inputs)
        return Note(len(calls))

    return reuse_or_compute(path, Note, lambda: inputs, compute).values


def test_a_name_without_a_suffix_gets_ours_and_its_folders(tmp_path):
    assert save(Note(1), tmp_path / "a" / "b") == tmp_path / "a" / "b.brmspy"
    assert load_result(tmp_path / "a" / "b") == Note(1)
    assert [each.name for each in (tmp_path / "a").iterdir()] == ["b.brmspy"]


def test_numpy_and_json_read_the_file_without_us(path):
    with np.load(path, allow_pickle=False) as members:
        assert json.loads(members["header.json"])["version"] == 2
        np.testing.assert_array_equal(members["arrays/0"], np.arange(20.0))


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(BrmspyError, match="truncated"):
            load_result(path)


def test_no_changed_byte_changes_the_result(path):
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x11]) + whole[position + 1 :])
        try:
            np.testing.assert_array_equal(load_result(path).values, np.arange(20.0))
        except BrmspyError:
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("header.json", b'"version": 2', b'"version": 3'),
        ("content.json", b"test_note", b"os.system"),
        ("content.json", b"added_later", b"from_the_future"),
    ],
)
def test_a_newer_file_is_neither_read_nor_replaced(path, name, old, new):
    rewrite(path, name, lambda content: content.replace(old, new), zipfile.ZIP_DEFLATED)
    before = path.read_bytes()
    with pytest.raises(BrmspyError, match="newer brmspy.*Upgrade"):
        load_result(path)
    with pytest.raises(BrmspyError, match="newer brmspy"):
        run(path, [])
    assert path.read_bytes() == before


def test_a_field_that_an_older_file_lacks_takes_its_default(path):
    rewrite(path, "content.json", lambda content: content.replace(b',"added_later":7', b""))
    assert load_result(path).added_later == 7


def test_a_member_that_was_edited_and_zipped_again_is_noticed(path):
    rewrite(path, "arrays/0.npy", lambda content: content[:-8] + bytes(8), seal=False)
    with pytest.raises(BrmspyError, match="changed since it was saved"):
        load_result(path)


def test_a_pickle_is_never_opened(path, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    array = io.BytesIO()
    np.save(array, np.array([Marker()]))
    rewrite(path, "arrays/0.npy", lambda _: array.getvalue())
    with pytest.raises(BrmspyError, match="not a plain array"):
        load_result(path)
    path.write_bytes(pickle.dumps(Marker()))
    with pytest.raises(BrmspyError, match="not a file that brmspy saved"):
        load_result(path)
    assert not (tmp_path / "ran").exists()


def test_sizes_are_checked_before_anything_is_read(path, monkeypatch):
    rewrite(
        path, "arrays/0.npy", lambda content: content.replace(b"(20,), }" + b" " * 9, b"(20000000000,), }")
    )
    with pytest.raises(BrmspyError, match="stated size"):
        load_result(path)
    rewrite(path, "content.json", lambda content: content + b" " * 10**6, zipfile.ZIP_DEFLATED)
    with pytest.raises(BrmspyError, match="unpack"):
        load_result(path)
    monkeypatch.setattr(archive, "MAX_BYTES", 100)
    for attempt in (lambda: load_result(path), lambda: save(Note(np.ones(20)), path)):
        with pytest.raises(BrmspyError, match="too large"):
            attempt()


@pytest.mark.parametrize("name", [3, "", "a\0b", "folder/", "x" * 300, "absent"])
def test_a_bad_path_gets_our_error(name):
    with pytest.raises(BrmspyError):
        load_result(name)


def test_a_foreign_file_is_never_overwritten(tmp_path):
    foreign, calls = tmp_path / "notes.brmspy", []
    np.savez(tmp_path / "arrays.npz", a=1)
    foreign.write_text("a year of work")
    (tmp_path / "folder.d").mkdir()
    for target in (foreign, tmp_path / "notes", tmp_path / "arrays.npz", tmp_path / "folder.d"):
        for attempt in (save, lambda _, target: run(target, calls)):
            with pytest.raises(BrmspyError, match="will not be overwritten"):
                attempt(Note(1), target)
    assert foreign.read_text() == "a year of work" and not calls


def test_a_result_of_another_kind_is_kept(path):
    @storable("test_other")
    @dataclass
    class Other:
        pass

    with pytest.raises(BrmspyError, match="holds a saved test_note"):
        reuse_or_compute(path, Other, dict, lambda _: Other())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_link_and_a_private_mode_survive_saving(path, tmp_path):
    link = tmp_path / "link.brmspy"
    link.symlink_to(path)
    path.chmod(0o600)
    save(Note(2), link)
    assert link.is_symlink() and load_result(path) == Note(2) and path.stat().st_mode & 0o777 == 0o600


def test_reuse_lasts_until_an_input_changes_and_then_names_it(tmp_path):
    target, calls = tmp_path / "run", []
    assert run(target, calls, K=10, folds=np.arange(3), seed=4, rest=Derived(1)) == 1
    assert run(target, calls, K=10, folds=np.arange(3), seed=ANY, rest=Derived(1)) == 1
    with pytest.warns(BrmspyWarning, match=r"changed: K \(from 10 to 5\); folds\.$"):
        assert run(target, calls, K=5, folds=np.ones(3), seed=4, rest=Derived(2)) == 2
    with pytest.warns(BrmspyWarning, match=r"changed: rest\.$"):
        assert run(target, calls, K=5, folds=np.ones(3), seed=4, rest=Derived(3)) == 3


def test_our_own_damaged_file_is_replaced_with_a_warning(path):
    path.write_bytes(path.read_bytes()[:200])
    with pytest.warns(BrmspyWarning, match="truncated"):
        run(path, [])
    assert load_result(path) == Note(1)


def test_an_interrupted_run_resumes_only_with_the_same_inputs(tmp_path):
    def interrupted(checkpoint):
        checkpoint.save({"done": [1, 2]})
        raise KeyboardInterrupt

    def attempt(compute, size):
        return reuse_or_compute(tmp_path / "run", Note, lambda: {"K": size}, compute)

    with pytest.raises(KeyboardInterrupt):
        attempt(interrupted, 3)
    with pytest.raises(BrmspyError, match="interrupted"):
        load_result(tmp_path / "run")
    assert attempt(lambda checkpoint: Note(checkpoint.earlier), 3) == Note({"done": [1, 2]})
    with pytest.raises(KeyboardInterrupt), pytest.warns(BrmspyWarning):
        attempt(interrupted, 4)
    with pytest.warns(BrmspyWarning, match="K"):
        assert attempt(lambda checkpoint: Note(checkpoint.earlier), 5) == Note(None)


def test_a_full_disk_loses_neither_the_result_nor_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    calls = []
    run(tmp_path / "run", calls, K=1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(BrmspyWarning) as caught:
        assert run(tmp_path / "run", calls, K=2) == 2
    assert "not saved" in str(caught[-1].message) and "No space" in str(caught[-1].message)
    assert load_result(tmp_path / "run") == Note(1) and len(list(tmp_path.iterdir())) == 1


def test_an_impossible_path_fails_before_the_work(path):
    calls = []
    with pytest.raises(BrmspyError, match="Cannot write"):
        run(path / "inside", calls)
    assert not calls


def test_a_kill_while_saving_leaves_the_old_file_whole(path):
    script = """
        np.lib.format.write_array = lambda *_, **__: os._exit(9)
        save(Note(np.ones(5)), sys.argv[1])
    """
    assert start(script, path).wait() == 9
    assert len(load_result(path).values) == 20
    save(Note(3), path)
    assert list(path.parent.iterdir()) == [path]


def test_two_processes_with_one_file_do_the_work_once(tmp_path):
    script = """
        def compute(_):
            time.sleep(0.3)
            return Note(os.getpid())

        print("ready", flush=True)
        input()
        print(reuse_or_compute(sys.argv[1], Note, dict, compute).values)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        start(script, tmp_path / "run", **pipes) as first,
        start(script, tmp_path / "run", **pipes) as second,
    ):
        assert first.stdout.readline() == second.stdout.readline() == "ready\n"
        for process in (first, second):
            print(file=process.stdin, flush=True)
        assert int(first.stdout.read()) == int(second.stdout.read()) == load_result(tmp_path / "run").values


def test_a_write_protected_file_is_reused_but_never_replaced(tmp_path):
    target, calls = tmp_path / "run.brmspy", []
    run(target, calls, K=10)
    target.chmod(0o444)
    before = target.read_bytes()
    assert run(target, calls, K=10) == 1
    with pytest.raises(BrmspyError, match="write-protected.*K .from 10 to 5"):
        run(target, calls, K=5)
    with pytest.raises(BrmspyError, match="write-protected"):
        save(Note(2), target)
    assert (len(calls), target.read_bytes(), list(tmp_path.iterdir())) == (1, before, [target])


def test_an_unknown_home_folder_is_named():
    for use in (load_result, lambda name: save(Note(1), name), lambda name: run(name, [])):
        with pytest.raises(BrmspyError, match="'~no-such-user/x' starts with a home folder"):
            use("~no-such-user/x")
