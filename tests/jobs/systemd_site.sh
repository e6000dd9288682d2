#!/bin/bash
# Sets up a freshly booted machine as docs/deploy.md says, and prints NAME JSON for each finding.
wait_for() {
    for _ in $(seq 200); do
        "$@" && return
        sleep 3
    done
}
ask() { rankscope "$@" --coordinator localhost --key /etc/rankscope/key --json; }
shows() { ask "${@:2}" 2>/dev/null | grep -q "$1"; }
report() { echo "$1 $(ask "${@:2}" | tr -d '\n')"; }

echo "enabled \"$(systemctl is-enabled rankscope-agent)\""
rankscope key --key /etc/rankscope/key --role agent -o /etc/rankscope/agent.key
echo RANKSCOPE_HZ=19 >>/etc/rankscope/agent.env
systemctl enable --now rankscope-coordinator rankscope-agent
systemd-run --quiet --uid=user --working-directory=/home/user -E RANK=0 -E WORLD_SIZE=1 \
    -E PYTHONPATH=/home/user/packages -E SLURM_JOB_ID=4711 python3 train.py

wait_for shows '"step": *[1-9]' status
report default status

mkdir -p /etc/systemd/system/rankscope-agent.service.d
cp /usr/share/doc/rankscope/deploy/systemd/sys-admin.conf /etc/systemd/system/rankscope-agent.service.d/
systemctl daemon-reload && systemctl restart rankscope-agent
wait_for shows '"sampler": *"bpf"' status
report with_sys_admin status

rm -r /etc/systemd/system/rankscope-agent.service.d
echo 2 >/proc/sys/kernel/perf_event_paranoid
dpkg --install /rankscope.deb >/dev/null
wait_for shows train_step profile --since "$(date +%s)"
report upgraded status
report dump dump
report query query 'SELECT count(*) AS stacks FROM (SELECT * FROM samples ORDER BY value)'

journalctl --no-pager -u 'rankscope-*'
dpkg --remove rankscope >/dev/null
echo "removed \"$(systemctl is-active rankscope-agent)\""
