/** Queries to start from. */

export const EXAMPLES: [question: string, sql: string][] = [
  [
    "Where is each rank now?",
    `WITH innermost AS (
  SELECT rank, name, short_filename, line, min(frame_depth)
  FROM live_threads JOIN live_frames USING (rank, role, pid, thread_id)
  WHERE role = 'rank' AND os_thread_id = pid AND kind = 'python' GROUP BY rank)
SELECT rank_set(rank) AS ranks, name, short_filename, line FROM innermost
GROUP BY name, short_filename, line ORDER BY count(*)`,
  ],
  [
    "Which Python lines use the CPU?",
    `WITH s AS (SELECT stack_id, rank, sum(value) AS value FROM samples WHERE type = 'cpu' GROUP BY 1, 2)
SELECT (SELECT label FROM stack_frames f
        WHERE f.stack_id = s.stack_id AND kind = 'python' ORDER BY frame_depth) AS line,
       sum(value) AS samples, rank_set(rank) AS ranks
FROM s GROUP BY line ORDER BY samples DESC LIMIT 20`,
  ],
  [
    "Which rank waits least?",
    `SELECT rank, round(avg(peer_wait_percent), 1) AS waiting, round(avg(cpu_percent), 1) AS cpu
FROM rank_health GROUP BY rank ORDER BY waiting LIMIT 20`,
  ],
  [
    "Which rank ended first?",
    `SELECT rank, host, exit_status, exit_signal, datetime(end_ns / 1e9, 'unixepoch') AS ended_utc
FROM ranks WHERE end_ns IS NOT NULL ORDER BY end_ns LIMIT 20`,
  ],
  [
    "Which threads are stuck in the kernel?",
    `SELECT host, state, thread_name, rank_set(rank) AS ranks FROM live_threads
WHERE state IN ('D', 'T', 't') GROUP BY host, state, thread_name`,
  ],
  [
    "Where do endpoints fail?",
    `SELECT actor, method, name, sum(value) AS errors, rank_set(rank) AS ranks
FROM counters WHERE name GLOB 'endpoint_*_error' GROUP BY 1, 2, 3 ORDER BY errors DESC`,
  ],
  [
    "What incidents were there?",
    `SELECT datetime(start_ns / 1e9, 'unixepoch') AS began_utc, verdict, culprits, summary
FROM incidents ORDER BY start_ns DESC`,
  ],
];
