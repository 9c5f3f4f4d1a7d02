"""Which run a job goes into."""

import shutil

import pytest

import dumpline
from tests.attempts.jobs import reach, rows, told
from tests.capture.test_recordings import record
from tests.formats.dumps import Rank


def statuses(store):
    return [
        (each.run.partition("-")[0], each.run != each.run.partition("-")[0], each.status)
        for each in dumpline.runs(store=store)
    ]


def on_host(monkeypatch, name):
    monkeypatch.setattr("socket.gethostname", lambda: name)


def start_ranks(folders, store, bad=None, **options):
    """Each in a folder of its own, as on hosts that share no disk."""
    recorders = [
        dumpline.Recorder(path=folder, rank=rank, ranks=len(folders), store=store, **options).start()
        for rank, folder in enumerate(folders)
    ]
    for step in range(3):
        for rank, recorder in enumerate(recorders):
            recorder.log("x", [rank + 1.0, float("nan") if (rank, step) == bad else 1.0])
            recorder.step()
    for recorder in recorders:
        recorder.close()


def test_watch_refuses_another_job_and_leaves_the_run_as_it_was(job, store, tmp_path):
    dumpline.watch(job.run(range(3), bad=(0, 2)), run="job", store=store, until=lambda: True)
    dumpline.finish("job", store=store)
    before = dumpline.open_run("job", store=store).verdict
    with pytest.raises(dumpline.BadArgument, match="Choose another name"):
        dumpline.watch(type(job)(tmp_path / "other").run(range(3)), run="job", store=store, idle=1)
    assert (dumpline.open_run("job", store=store).verdict, list(store.glob("data/*/alive/*"))) == (before, [])


@pytest.mark.parametrize("chosen", [None, "dumps"])
def test_a_training_job_whose_name_is_taken_gets_a_suffix_and_keeps_it_through_a_restart(
    tmp_path, store, caplog, chosen
):
    record(tmp_path / "first/dumps", bad=2, run=chosen, store=store)
    for first_step in (0, 2):
        record(tmp_path / "second/dumps", first_step=first_step, run=chosen, store=store)
    assert statuses(store) == [("dumps", False, "fault"), ("dumps", True, "healthy")]
    name = dumpline.runs(store=store)[1].run
    assert (repr(name) in caplog.text, dumpline.open_run(name, store=store).verdict.steps) == (True, [0, 1, 2, 3, 4])
    assert [dumpline.analyze(tmp_path / each / "dumps", store=store).name for each in ("first", "second")] == [
        "dumps",
        name,
    ]


def test_two_dumpers_whose_folders_share_a_name_never_mix(tmp_path_factory, store, monkeypatch):
    monkeypatch.setattr("dumpline.capture.dumper.review", lambda *_: (None, []))  # MindSpore refuses a dot in a path
    for steps in (3, 2):
        with dumpline.Dumper(path := tmp_path_factory.mktemp("job") / "dumps", store=store):
            Rank(path).settings().train(range(steps))
    assert [each.step_count for each in dumpline.runs(store=store)] == [3, 2]


def test_ranks_on_hosts_with_their_own_folders_agree_on_one_run_and_one_attempt(tmp_path, store):
    start_ranks([tmp_path / f"host_{at}/dumps" for at in (0, 1)], store, bad=(1, 2))
    start_ranks([tmp_path / f"other_{at}/dumps" for at in (0, 1)], store)
    start_ranks([tmp_path / f"host_{at}/dumps" for at in (2, 0)], store, first_step=2)  # one host was replaced
    first, second = (dumpline.open_run(each.run, store=store) for each in dumpline.runs(store=store))
    assert (first.verdict.status, reach(first)) == ("healthy", [([0, 1], 0, 2, 2), ([0, 1], 2, 4, None)])
    assert (told(first), second.verdict.status, reach(second)) == (
        [("warning", 0, 1, 2)],
        "healthy",
        [([0, 1], 0, 2, None)],
    )


@pytest.mark.parametrize(
    ("options", "keeps_folder", "job_id", "runs"),
    [
        ({}, False, None, 2),
        ({"run": "dumps"}, False, None, 2),
        ({"first_step": 2}, False, None, 2),
        ({"first_step": 2}, False, "17", 1),
        ({"first_step": 2, "run": "dumps"}, False, None, 1),
        ({}, True, None, 1),
    ],
)
def test_the_same_path_on_another_host_is_another_job_unless_it_has_moved_there(
    tmp_path, store, monkeypatch, options, keeps_folder, job_id, runs
):
    if job_id:
        monkeypatch.setenv("SLURM_JOB_ID", job_id)
    on_host(monkeypatch, "one")
    record(path := tmp_path / "dumps", bad=2, store=store)
    if not keeps_folder:
        shutil.rmtree(path)
    on_host(monkeypatch, "two")
    record(path, store=store, **options)
    assert len(dumpline.runs(store=store)) == runs


def test_a_copied_recording_that_is_resumed_elsewhere_is_another_job(tmp_path, store):
    record(tmp_path / "a/dumps", bad=2, store=store)
    record(shutil.copytree(tmp_path / "a/dumps", tmp_path / "b/dumps"), first_step=2, store=store)
    assert statuses(store) == [("dumps", False, "fault"), ("dumps", True, "healthy")]


def test_replace_with_a_name_takes_it_from_another_dump(job, analyze, tmp_path):
    analyze(job.run(range(3), bad=(0, 2)), run="job")
    other = type(job)(tmp_path / "other").run(range(2))
    with pytest.raises(dumpline.BadArgument, match="--replace"):
        analyze(other, run="job")
    assert rows(analyze(other, run="job", replace=True)) == rows(analyze(other, store=tmp_path / "fresh"))


def test_replace_keeps_the_run_if_there_is_no_dump_to_replace_it_with(job, analyze, store):
    analyze(job.run(range(3), bad=(0, 2)))
    shutil.rmtree(job.path)
    with pytest.raises(dumpline.DumpNotFound):
        analyze(replace=True)
    assert dumpline.open_run("dump", store=store).verdict.status == "fault"
