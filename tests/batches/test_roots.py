"""Nobody reaches outside their folder on a cluster."""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpool.batch.disks import files_in
from hotpool.batch.roots import Root
from hotpool_gateway.batches.file_tasks.roots import folder_name
from tests.support.documents import put_files


@pytest.fixture
def root(tmp_path):
    put_files(tmp_path, {"ada/in/own.txt": "own", "bob/in/secret.txt": "secret", "bob/in/linked.txt": "secret"})
    own = tmp_path / "ada" / "in"
    for name, target in {"file": "../../bob/in/secret.txt", "folder": tmp_path / "bob/in", "inside": "own.txt"}.items():
        (own / name).symlink_to(target)
    (own / "dangling").symlink_to(tmp_path / "bob/in/new.txt")
    (own / "hard").hardlink_to(tmp_path / "bob/in/linked.txt")
    os.mkfifo(own / "pipe")
    return Root(str(tmp_path), "ada/in")


def read(root, path):
    with root.open(path) as file:
        return file.read()


def test_ones_own_files_are_reached_by_any_of_their_names(root, tmp_path):
    assert {read(root, path) for path in ("own.txt", "./own.txt", "inside", str(tmp_path / "ada/in/own.txt"))} == {
        b"own"
    }
    assert root.matches("*.txt") == ["own.txt"]


@pytest.mark.parametrize(
    "path", ["../../bob/in/secret.txt", "{}/bob/in/secret.txt", "file", "folder/secret.txt", "hard", "pipe", "dangling"]
)
def test_nothing_else_is_read_or_written(root, tmp_path, path):
    with pytest.raises(OSError, match=r"outside your folder|hard link|not a plain file"):
        read(root, path.format(tmp_path))
    refused = nullcontext() if path == "hard" else pytest.raises(OSError, match=r"outside your folder|not a plain file")
    with refused, root.replacing(path.format(tmp_path)) as file:
        file.write(b"mine")
    assert sorted(file.read_text() for file in (tmp_path / "bob/in").iterdir()) == ["secret", "secret"]


def test_no_name_from_outside_is_listed(root):
    assert not any("secret" in file.path for file in files_in(root, "."))
    for pattern in ("folder/*", "../*", "/*", "*/*"):
        with pytest.raises(OSError, match=r"outside your folder|No such file"):
            root.matches(pattern)


def test_a_root_that_its_owner_has_made_a_link_leads_nowhere(root, tmp_path):
    (tmp_path / "ada/in").rename(tmp_path / "ada/old")
    (tmp_path / "ada/in").symlink_to(tmp_path / "bob/in")
    with pytest.raises(OSError, match="outside your folder"):
        read(root, "secret.txt")


@pytest.mark.parametrize(("swapped", "target"), [("sub", "bob/in"), ("sub/secret.txt", "bob/in/secret.txt")])
def test_a_link_that_appears_after_the_path_was_checked_is_not_followed(root, tmp_path, monkeypatch, swapped, target):
    own, resolve = put_files(tmp_path / "ada/in", {"sub/secret.txt": "own"}), os.path.realpath

    def resolve_then_swap(path):
        found = resolve(path)
        (own / swapped).rename(own / "moved")
        (own / swapped).symlink_to(tmp_path / target)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", resolve_then_swap)
        with pytest.raises(OSError, match=r"Not a directory|symbolic links"):
            read(root, "sub/secret.txt")


NAMES = st.text("aA@./%2Ef -", min_size=1, max_size=5)


@given(NAMES, NAMES)
def test_a_name_is_one_folder_and_nobody_elses(one, other):
    name = folder_name(f"service:{one}", one)
    assert (Path("/base", name).parent, name[0] != ".") == (Path("/base"), True)
    assert (name == folder_name(f"service:{other}", other)) == (one == other)
    assert folder_name("service:x", f"{one}@uni.edu") != folder_name("globus:1", f"{one}@uni.edu")
