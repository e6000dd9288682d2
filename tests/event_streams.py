"""Seeded streams of Stormlog events, with some lost, repeated, malformed and out of order."""

import json

POINTS = ["start", "stop", "collector_degraded", "collector_recovered", "warning", "critical"]
TYPES = [*POINTS, "error", "error", "error", " error\t", "Warning", "sample", "peak", "phase"]
TEXTS = [None, None, "", " \u3000\x1c", "loss", " größe 😀\xa0", 'a "b", c\n', "<b>\x1b[2J\\"]
NAMES = ["step", "forward", "a / b", " é ", "z"]
FLAWS = [
    *({"action": value} for value in ("enter", "exit", None)),
    *({"name": value} for value in ("", " ", 7)),
    *({"path": value} for value in ([], [""], "step", ["", 3, "kept"])),
    *({key: value} for key in ("sequence", "thread_id") for value in ("1", 1.5, None)),
    *({key: 5} for key in ("scope_id", "thread_name", "parent_scope_id")),
    {"depth": "deep"},
    {"thread_name": "renamed"},
]
SUPPORTED = [
    *(
        f"allocator_{name}"
        for name in ("allocated", "reserved", "active", "inactive", "attribution")
    ),
    *(f"device_{name}" for name in ("used", "free", "total")),
    *("native_allocator_history", "fragmentation_analysis", "bounded_profiling"),
]
CAPABILITIES = {
    **{"backend": "cuda", "telemetry_collector": "c", "sampling_source": "s"},
    **{f"supports_{name}": True for name in SUPPORTED},
}


def point(random):
    extras = [
        ("oom_reason", random.choice([*TEXTS, 7])),
        ("oom_dump_path", None),
        ("backend", random.choice(["cpu", "rocm", " ", 3])),
        ("nested", {"a": [1, -2.5e-7, True, None, 2**63, {"é": "\t"}]}),
    ]
    metadata = dict(extra for extra in extras if random.random() < 0.3)
    return random.choice(TYPES), random.choice(TEXTS), metadata


def boundary(random, stacks, sequence):
    thread = random.choice(list(stacks))
    stack = stacks[thread]
    enters = not stack or (len(stack) < 4 and random.random() < 0.5)
    if enters:
        stack.append((random.choice(NAMES), f"s{sequence}"))
    action = "enter" if enters else "exit"
    scope = {
        "action": action,
        "name": stack[-1][0],
        "path": [name for name, _ in stack],
        "depth": len(stack),
        "scope_id": stack[-1][1],
        "parent_scope_id": stack[-2][1] if len(stack) > 1 else None,
        "thread_id": thread,
        "thread_name": f"thread-{thread}",
        "sequence": sequence,
    }
    if not enters:
        stack.pop()
    if random.random() < 0.06:
        scope.update(random.choice(FLAWS))
    return f"phase_{action}", None, {"phase_scope": scope}


def versioned(random, version, identity, time_ns, content):
    event_type, context, metadata = content
    used = random.randrange(2**36)
    return {
        "schema_version": version,
        **{k: v for k, v in identity.items() if k != "session_id" or version > 2},
        "timestamp_ns": time_ns,
        "event_type": event_type,
        "collector": random.choice(["stormlog.CUDA_tracker", "stormlog.jax", "other"]),
        "sampling_interval_ms": 100,
        "pid": 41,
        "host": "n1",
        "device_id": random.randrange(-1, 2),
        "allocator_allocated_bytes": used // 2,
        "allocator_reserved_bytes": used,
        "allocator_active_bytes": random.choice([None, 5]),
        "allocator_inactive_bytes": random.choice([None, 0]),
        "allocator_change_bytes": random.randrange(-9, 9),
        "device_used_bytes": used,
        "device_free_bytes": random.choice([None, 2**36 - used]),
        "device_total_bytes": random.choice([None, 2**36]),
        "context": context,
        "metadata": {**metadata, **({"memory_capabilities": CAPABILITIES} if version == 4 else {})},
    }


def unversioned(random, identity, time_ns, content):
    event_type, context, metadata = content
    memory = [{}, {"memory_mb": 1.5}, {"memory_allocated": 9, "total_memory": 20}]
    device = [{}, {"device": "cuda:1"}, {"device": "/CPU:0"}, {"device_id": 2}]
    record = {"timestamp": time_ns / 1e9, "type": event_type, "message": context}
    record.update({**random.choice(memory), **random.choice(device)})
    if random.random() < 0.5:
        return {**record, **identity, "metadata": metadata}
    return {**record, **{f"metadata_{k}": v for k, v in {**metadata, **identity}.items()}}


def stream(random, version):
    """The events of one or two sessions, of a few ranks each. Version 0 is unversioned."""
    events = []
    for session in range(random.randint(1, 2) if version != 2 else 1):
        for rank in random.sample(range(4), random.randint(1, 3)):
            stacks = {thread: [] for thread in (1, 140_000_000_000_000, 2**63 + 5)}
            time_ns = 1_700_000_000 * 10**9
            for sequence in range(random.randrange(80)):
                time_ns += random.choice([0, 0, 1, 10**6, 10**9])
                identity = {"session_id": f"session-{session}", "job_id": "job", "rank": rank}
                identity["world_size"] = random.choice([4, 8])
                if random.random() < 0.8:
                    identity["local_rank"] = random.randrange(4)
                is_point = random.random() < 0.3
                content = point(random) if is_point else boundary(random, stacks, sequence)
                if version:
                    event = versioned(random, version, identity, time_ns, content)
                else:
                    event = unversioned(random, identity, time_ns, content)
                events += [event] * random.choices([0, 1, 2], [6, 92, 2])[0]
    if random.random() < 0.7:
        random.shuffle(events)
    return events


def save(random, events, stem):
    """Writes the events in one of Stormlog's forms, and returns the path to give to a reader."""
    form = random.choice(["array", "holder", "lines", "sink"])
    as_ascii = random.random() < 0.5
    lines = [json.dumps(event) + "\n" for event in events]
    if form == "sink":
        stem.mkdir()
        for number, start in enumerate(range(0, len(lines) + 1, 40), 1):
            (stem / f"segment-{number:06}.jsonl").write_text("".join(lines[start : start + 40]))
        return stem
    if form == "lines":
        stem.with_suffix(".jsonl").write_text("".join(lines))
        return stem.with_suffix(".jsonl")
    document = events if form == "array" else {"peak": 3, "events": events, "more": ["]"]}
    text = json.dumps(document, indent=random.choice([None, 2]), ensure_ascii=as_ascii)
    stem.with_suffix(".json").write_text(text, encoding="utf-8")
    return stem.with_suffix(".json")
