from robodata.run import disk


def test_every_file_and_folder_is_synced_once_however_many_there_are(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    for number in range(1100):
        (tmp_path / ("a/b" if number % 2 else "") / f"{number}.0").touch()
    synced = []
    monkeypatch.setattr(disk, "sync", synced.append)
    disk.sync_tree(tmp_path)
    assert sorted(synced) == sorted([tmp_path, *tmp_path.rglob("*")])
