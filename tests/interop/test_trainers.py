"""Real training frameworks: no alert while they are healthy, and the right reason when one lags."""

import pytest
from harness import wait_for
from incident_suite import Webhook
from trainer_jobs import FRAMEWORKS, describe, start_framework, start_load, start_ranks

pytestmark = pytest.mark.full
PATIENCE = 600

LIGHTNING = """
    import time, lightning, torch

    def plot():
        time.sleep(0.05)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, _):
            time.sleep(0.1)
            return self.layer(batch).sum()

        def on_train_batch_end(self, *_):
            if self.global_rank == 1:
                plot()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=-1)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(9999, 4)))
"""

RECOMPILES = """
    import itertools, time, torch, torch.distributed as dist

    torch._dynamo.config.recompile_limit = 9999
    torch._dynamo.config.accumulated_recompile_limit = 9999
    dist.init_process_group("gloo")
    scale = torch.compile(lambda batch: (batch * 2).sum(), dynamic=False, backend="aot_eager")

    def train_step(length):
        time.sleep(0.05)
        dist.all_reduce(scale(torch.ones(length)))

    for step in itertools.count(2):
        train_step(step if dist.get_rank() == 1 else 2)
"""


@pytest.mark.parametrize(
    ("loaded", "sampler"), [(False, "proc"), (True, "bpf")], indirect=["sampler"]
)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_healthy_job_raises_no_alert(lab, framework, loaded, sampler):
    if loaded:
        start_load(lab)
    with Webhook() as webhook:
        run = start_framework(lab, webhook.url, framework, sampler)

        def has_saved_twice():
            assert run.poll() is None, run.err
            return run.out.count("saved") >= 4

        wait_for(has_saved_twice, "two checkpoints", PATIENCE)
        assert not webhook.posts, describe(webhook.posts)
    assert run.out.count("evaluated") >= 4
    verdict = lab.json("why")
    assert sum(part["percent"] for part in verdict["step"]["parts"]) == pytest.approx(100)
    run.stop(PATIENCE)  # Ranks may outlast SIGTERM, and torchrun kills them only after 30 s.


@pytest.mark.parametrize(
    ("job", "function", "words"),
    [(LIGHTNING, "plot", "more of its time"), (RECOMPILES, "train_step", "recompiles")],
    ids=["lightning", "recompiles"],
)
def test_a_straggler_is_blamed_at_the_line_of_its_training_thread(
    lab, job, function, words, sampler
):
    with Webhook() as webhook:
        run = start_ranks(lab, webhook.url, lab.script(job), sampler=sampler)
        post = wait_for(lambda: webhook.posts, "an alert", PATIENCE)[0]
    assert (post["verdict"], post["culprit_ranks"]) == ("straggler", "1"), describe([post])
    assert post["culprits"][0]["frame"]["name"] == function, describe([post])
    assert post["cause"] == "slow_code"
    assert words in post["culprits"][0]["reason"]
    run.stop(PATIENCE)
