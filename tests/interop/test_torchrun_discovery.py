"""Ranks, workers and attempts under the real torchrun, and a dump of the hang that it ends in."""

from harness import free_port, peer, wait_for

# Rank 1 crashes in the first attempt. In the second, its data loader's worker hangs.
TRAINER = """
    import os, time
    rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    if attempt == 0:
        while not (rank == 1 and os.path.exists("crash")):
            time.sleep(0.01)
        raise SystemExit(9)

    import torch, torch.distributed as dist

    class Records(torch.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            if rank == 1:
                print("stuck")
                time.sleep(600)
            return index

    dist.init_process_group("gloo", f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
    for batch in torch.utils.data.DataLoader(Records(), num_workers=1):
        dist.all_reduce(batch)
"""


def test_a_restarted_job_that_hangs_in_a_data_loader(lab):
    port = free_port()
    torchrun = [peer("torch", "torchrun"), "--nproc-per-node=2", "--max-restarts=1"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"}
    run = lab.start("run", "--", *torchrun, *address, lab.script(TRAINER), env=loopback)
    try:
        ranks = lab.wait_for_ranks(2)
        assert {(r["job"], r["attempt"]) for r in ranks} == {(f"127.0.0.1:{port}", 0)}
        (lab.dir / "crash").touch()
        run.wait_for_output("stuck")
        wait_for(lambda: [r["attempt"] for r in lab.ranks()].count(1) == 2, "the second attempt")

        def hang():
            text = lab.run("dump", "--python-only", status=None).stdout
            return "all_reduce (" in text and "worker of rank 1" in text and text

        groups = {g.partition(":")[0]: g for g in reversed(wait_for(hang).split("\n\n"))}
        assert "all_reduce (" in groups["rank 0"]
        assert "_try_get_data (" in groups["rank 1"]
        assert "__getitem__ (job.py" in groups["worker of rank 1"]
        assert "gloo" in lab.run("dump").stdout
    finally:
        run.stop()  # torchrun gives each rank a session of its own, so only it can end them.
