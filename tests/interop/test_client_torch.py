"""rankscope.torch.instrument() with real PyTorch."""

import pytest
from clients import client_env
from harness import free_port, peer, wait_for
from stacks import job

ENV = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
PATIENCE = 600


def totals(lab, rank):
    metrics = lab.json("metrics", "--ranks", rank)
    series = metrics["counters"] + metrics["histograms"]
    return {(s["name"], *s["labels"].values()): s for s in series}


@pytest.mark.parametrize(
    "backends", [("none", "aot_eager"), pytest.param(("inductor",), marks=pytest.mark.full)]
)
def test_ddp_is_recorded_and_gives_the_same_weights(lab, backends):
    launcher = [peer("torch", "torchrun"), "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    command = [*launcher, "--master-port", free_port(), job(lab, "instrumented.py"), *backends]
    env = {**ENV, **client_env(lab, peer("torch"))}
    assert lab.run("run", "--", *command, env=env, timeout=PATIENCE).stdout.count("refused") == 2

    steps, own, ddp = 6 * len(backends), "torch.distributed", "DistributedDataParallel"
    for rank, direction in enumerate(["send", "recv"]):
        found = totals(lab, rank)
        phases = {key[1]: s["count"] for key, s in found.items() if key[0] == "phase_us"}
        loads = steps + len(backends)  # The last of an epoch finds nothing.
        assert phases == {"data": loads, "forward": steps, "backward": steps, "optimizer": steps}
        calls = {k[1:]: s["value"] for k, s in found.items() if k[0] == "endpoint_call_throughput"}
        # The recorder adds, with their group, DDP's set-up and the steps before instrument().
        grouped = [labels for labels in calls if len(labels) == 3]
        assert {labels[2] for labels in grouped} == {"broadcast", "all_gather", "all_reduce"}
        assert calls[own, "0", "all_reduce"] == 2 * steps
        calls = {labels: count for labels, count in calls.items() if labels not in grouped}
        once = {(own, method): 1 for method in ("broadcast", "all_gather", "barrier", "reduce")}
        assert calls == {(own, "all_reduce"): steps, (ddp, "all_reduce"): steps, **once}
        for labels, count in calls.items():
            assert found[("endpoint_call_latency_us_histogram", *labels)]["count"] == count
        assert [key[2] for key in found if key[0].endswith("_error")] == ["reduce"]
        assert found["endpoint_call_one_throughput", own, direction]["value"] == 1
        assert found["endpoint_message_size", own, "all_gather"]["max"] == 4 * 256
        assert found["endpoint_message_size", ddp, "all_reduce"]["max"] == 4 * (9 * 16 + 17)
    assert [rank["step"] for rank in lab.ranks()] == [steps, steps]


def test_without_its_collectives_the_agent_counts_them(lab):
    source = """
        import signal, rankscope.torch, torch, torch.distributed as dist
        rankscope.torch.instrument(collectives=False)
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        for _ in range(3):
            dist.all_reduce(torch.nn.Identity()(torch.ones(4)))
        signal.pause()
    """
    env = {**ENV, **client_env(lab, peer("torch"))}
    lab.start("run", "--", peer("torch"), lab.script(source), env=env)
    lab.wait_for_ranks(1)
    calls = ("endpoint_call_throughput", "torch.distributed", "0", "all_reduce")
    wait_for(lambda: totals(lab, 0).get(calls, {}).get("value") == 3, "the calls", PATIENCE)
    found = totals(lab, 0)
    assert found["phase_us", "forward"]["count"] == 3
    assert [key for key in found if key[0] == calls[0]] == [calls]


def test_unusual_steps_keep_working(lab):
    source = """
        import copy, io, rankscope, rankscope.torch, torch
        from torch import nn
        rankscope.torch.instrument()
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        inputs = torch.ones(2, 4)
        torch.save(copy.deepcopy(model), io.BytesIO())
        torch.jit.script(model)
        torch.fx.symbolic_trace(model)
        torch.export.export(model, (inputs,))

        halves = [torch.optim.SGD(layer.parameters(), 0.1) for layer in model]
        def whole_step():
            model(inputs).sum().backward()
            for half in halves:
                half.step()
        whole = torch.compile(model, backend="eager", fullgraph=True)
        compiled_step = torch.compile(whole_step, backend="eager")
        rankscope.step(0)
        for _ in range(3):
            whole(inputs)
            whole_step()
        for _ in range(2):
            compiled_step()
        try:
            halves[0].step(lambda: 1 / 0)
        except ZeroDivisionError:
            whole_step()
        loader = torch.utils.data.DataLoader(range(4), num_workers=1, timeout=60)
        assert [int(each) for each in loader] == [0, 1, 2, 3]
    """
    env = {**ENV, **client_env(lab, peer("torch"))}
    lab.run("run", "--", peer("torch"), lab.script(source), env=env, timeout=PATIENCE)
    found = totals(lab, 0)
    assert not [key for key in found if key[0] == "rankscope_dropped_total"]
    assert found["phase_us", "data"]["count"] == 5
    assert [(rank["step"], rank["phase"]) for rank in lab.ranks()] == [(6, None)]
