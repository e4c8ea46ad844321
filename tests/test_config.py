from datetime import timedelta

import pytest

from tracker import config
from tracker.context import Components
from tracker.core.errors import InputError
from tracker.schedulers import registry

HPC = '[clusters.hpc]\nscheduler = "slurm"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        file = tmp_path / "etc" / "site.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        loaded = config.load(file)
        return loaded, Components(loaded).checked().clusters

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stat_dir = "x"', "unknown setting 'stat_dir'; did you mean 'state_dir'"),
        ('[cluster.hpc]\nscheduler = "slurm"', "'cluster'; did you mean 'clusters'"),
        (HPC + 'pol_interval = "5s"', "'clusters.hpc.pol_interval'; did you mean 'poll_interval'"),
        (
            HPC + 'commands = { sqeue = "x" }',
            "'clusters.hpc.commands.sqeue'; did you mean 'squeue'",
        ),
        (HPC + 'state_dir = "x"', "'clusters.hpc.state_dir'.* above the first"),
        (
            '[clusters.hpc]\nschedular = "slurm"',
            "'clusters.hpc.schedular'; did you mean 'scheduler'",
        ),
        ('[clusters.hpc]\nscheduler = "slrum"', "scheduler 'slrum'; did you mean 'slurm'"),
        ("[clusters.hpc]", "'clusters.hpc.scheduler' is required"),
        (HPC + "poll_interval = 30", "clusters.hpc.poll_interval: '30' is not a duration"),
        (HPC + 'poll_interval = "0s"', "more than zero"),
        ('default_cluster = "hcp"\n' + HPC, "no cluster 'hcp'"),
        ('[clusters."a:b"]', "cluster name 'a:b'"),
        ("state_dir = ~/x", "not valid TOML.*line 1"),
        ('database = "mysql://ada:hunter2@db/x"', "or a postgresql:// URL$"),
        ("a." * 101 + "a = 1", "a key of more than 100 parts"),
        (b"# caf\xe9", "not UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(load, text, message):
    with pytest.raises(InputError, match=rf"site\.toml.*{message}"):
        load(text)


def test_a_file_saved_on_windows_is_read(load):
    _, clusters = load((HPC + 'poll_interval = "2m"\n').replace("\n", "\r\n").encode("utf-8-sig"))
    assert clusters["hpc"].settings.poll_interval == timedelta(minutes=2)


def test_paths_start_from_the_file_and_variables_override_them(load, tmp_path, monkeypatch):
    loaded, _ = load('state_dir = "state"')
    assert loaded.database == tmp_path / "etc/state/tracker.db"
    monkeypatch.setenv("TRACKER_STATE_DIR", "other")
    monkeypatch.setenv("TRACKER_DATABASE", "sqlite:///x.db")
    loaded, _ = load('state_dir = "state"\ndatabase = "postgresql://db/x"')
    assert (loaded.state_dir, loaded.database) == (tmp_path / "other", tmp_path / "x.db")


def test_the_config_folder_is_searched_and_the_current_one_is_not(tmp_path):
    for name in ("tracker.toml", "config.toml"):
        (tmp_path / name).write_text(HPC)
    assert config.load().file is None
    config.default_file().parent.mkdir(parents=True)
    config.default_file().write_text(HPC)
    assert list(config.load().clusters) == ["hpc"]


def test_a_named_file_must_exist(monkeypatch):
    monkeypatch.setenv("TRACKER_CONFIG", "absent.toml")
    with pytest.raises(InputError, match=r"absent\.toml: No such file"):
        config.load()


def test_nothing_runs_on_a_login_node_by_accident(load, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert registry.choose(*load(""), None).name == "local"
    (tmp_path / "qsub").touch(mode=0o755)
    with pytest.raises(InputError, match="qsub is on PATH"):
        registry.choose(*load(""), None)
    assert registry.choose(*load(""), "local").name == "local"


def test_the_default_among_configured_clusters(load):
    two = HPC + '[clusters.desk]\nscheduler = "local"\n'
    assert registry.choose(*load(HPC), None).name == "hpc"
    assert registry.choose(*load('default_cluster = "desk"\n' + two), None).name == "desk"
    with pytest.raises(InputError, match=r"--cluster \(hpc, desk\)"):
        registry.choose(*load(two), None)
