from envhub.io.files import recover


def test_a_checkpoint_that_a_killed_writer_had_moved_aside_comes_back(tmp_path):
    (tmp_path / ".last.ckpt.12ab.old").mkdir()
    recover(tmp_path / "last.ckpt")
    assert [path.name for path in tmp_path.iterdir()] == ["last.ckpt"]
