import json

import pytest

import scaleproof
from app import train
from app.recipes.settings import Hints
from app.training.cluster import read_tf_config
from app.training.devices import Execution, choose_execution, describe_cpu, describe_gpu
from scaleproof.errors import UserError

NEW_CPU = "model name\t: New Chip\nflags\t: avx2 avx512f avx512_bf16\n"
GAINS = Hints(bfloat16_on_cpu=True)


@pytest.mark.parametrize(
    ("hardware", "hints", "expected"),
    [
        (describe_cpu(NEW_CPU, has_onednn=True), GAINS, Execution("bfloat16", xla=False)),
        (describe_cpu(NEW_CPU, has_onednn=True), Hints(), Execution("float32", xla=False)),
        (describe_cpu(NEW_CPU, has_onednn=False), GAINS, Execution("float32", xla=False)),
        (describe_cpu("flags\t: avx512f", has_onednn=True), GAINS, Execution("float32", xla=False)),
        (describe_gpu("A100", 8), Hints(), Execution("bfloat16", xla=True)),
        (describe_gpu("T4", 7), Hints(), Execution("float16", xla=True)),
        (describe_gpu("P100", 6), Hints(), Execution("float32", xla=True)),
    ],
)
def test_precision_and_xla_follow_the_hardware_and_the_hints(hardware, hints, expected):
    assert choose_execution(hardware, hints) == expected


def test_a_given_precision_wins():
    assert choose_execution(describe_gpu("A100", 8), GAINS, "float32").policy == "float32"
    old_cpu = describe_cpu("", has_onednn=False)
    assert choose_execution(old_cpu, Hints(), "bfloat16").policy == "mixed_bfloat16"


def tf_config(cluster, kind, index):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


def test_a_chief_task_ranks_before_the_workers():
    cluster = {"worker": ["b:1", "c:1"], "chief": ["a:1"]}
    assert read_tf_config(tf_config(cluster, "chief", 0)) == (0, 3)
    assert read_tf_config(tf_config(cluster, "worker", 1)) == (2, 3)
    assert read_tf_config("{}") == (0, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'cluster'", "JSON"),
        ('{"cluster": {"worker": ["a:1"]}}', "task"),
        (tf_config({"worker": ["a:1"]}, "worker", 1), "no worker 1"),
        (tf_config({"worker": ["a:1"], "ps": ["b:1"]}, "worker", 0), "ps"),
    ],
)
def test_a_wrong_tf_config_is_explained(text, cause):
    with pytest.raises(UserError, match=f"TF_CONFIG is not valid .*{cause}"):
        read_tf_config(text)


def test_workers_start_no_server_unless_that_is_allowed(monkeypatch, tmp_path, capsys):
    def server():
        raise UserError("It would listen now.")

    monkeypatch.setattr("tensorflow.distribute.MultiWorkerMirroredStrategy", server)
    monkeypatch.setattr("app.training.cluster._joined", None)
    workers = {"worker": ["127.0.0.1:23450", "127.0.0.1:23451"]}
    monkeypatch.setenv("TF_CONFIG", tf_config(workers, "worker", 1))
    for flags, said in (([], "pass --allow-no-key"), (["--allow-no-key"], "would listen now")):
        with pytest.raises(SystemExit, match="2"):
            train.main(["--out", str(tmp_path / "run"), *flags])
        assert said in capsys.readouterr().err
    with pytest.raises(UserError, match="would listen now"):
        scaleproof.train(out=tmp_path / "run", allow_no_key=True)
    assert not (tmp_path / "run").exists()
