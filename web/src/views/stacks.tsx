/** Dumps of all ranks, grouped by equal stacks: a new one, or one that was stored. */

import { useState } from "preact/hooks";
import { get, useAnswer, useRows } from "../answers";
import { type ApiError, ask } from "../api";
import { moment, plural } from "../format";
import { Card, Check, Ranks } from "../parts/controls";
import { DumpGroups } from "../parts/stack";
import { Caveat, Download, Empty, Failure, Loaded, Loading } from "../parts/states";
import { countRanks, otherRanks } from "../ranks";
import { change, here } from "../route";
import { type Scope, sqlText } from "../scope";
import type { Dump, Rows } from "../types";

const LIST_EVERY_MS = 10000;
const LIST_MAX = 100;

interface Stored {
  id: string;
  at: number;
  ranks: string;
}

/** A new dump knows more than its stored copy: the threads' states, and why a rank is absent. */
interface Fresh {
  id: string;
  ranks: string | undefined;
  dump: Dump;
}

async function takeDump({ job, params }: Scope): Promise<Fresh> {
  const { ranks, python, locals } = params;
  const dump = await ask<Dump>({
    path: "dump",
    post: true,
    params: { job: job.job, ranks, format: "groups", python_only: !!python, locals: !!locals },
  });
  const sql = `SELECT request_id FROM dumps WHERE dump_id = ${sqlText(dump.groups[0]?.first.dump_id)}`;
  const stored = await ask<Rows<{ request_id: string }>>({
    path: "query",
    post: true,
    params: { sql },
  }).catch(() => null);
  return { id: stored?.rows[0]?.request_id ?? "unstored", ranks, dump };
}

export function StacksView(scope: Scope) {
  const { job, params, running } = scope;
  const [fresh, setFresh] = useState<Fresh>();
  const [taking, setTaking] = useState<boolean | ApiError>(false);
  const verdict = scope.verdict.data;
  const list = useRows<Stored>(
    `SELECT request_id AS id, min(timestamp_us) / 1e6 AS at, rank_set(rank) AS ranks
     FROM dumps JOIN pyspy_dumps USING (dump_id) GROUP BY id ORDER BY at DESC LIMIT ${LIST_MAX}`,
    scope.when,
    { everyMs: scope.growing && LIST_EVERY_MS, keep: true },
  );
  const id = params.dump ?? list.data?.[0]?.id;
  const isFresh = fresh && fresh.id === id && fresh.ranks === params.ranks;
  const request = get("stored-dump", { request_id: id, ranks: params.ranks });
  const stored = useAnswer<Dump>(
    id && !isFresh ? { ...request, params: { ...request.params, format: "groups" } } : null,
  );
  const entry = list.data?.find((each) => each.id === id);
  const absent = entry && !params.ranks ? otherRanks(entry.ranks, job.world_size) : "";

  const take = async () => {
    setTaking(true);
    try {
      const taken = await takeDump(scope);
      setFresh(taken);
      setTaking(false);
      change({ dump: taken.id });
      list.reload();
    } catch (error) {
      setTaking(error as ApiError);
    }
  };

  const content = () => {
    if (taking === true) return <Loading what="Reading every thread" />;
    if (isFresh) return <DumpGroups dump={fresh.dump} verdict={verdict} />;
    if (id)
      return (
        <Loaded answer={stored} what="Loading the dump">
          {(dump) => (
            <>
              {absent && (
                <Caveat>
                  This dump does not have <Ranks set={absent} />.
                </Caveat>
              )}
              {!dump.groups.length && <Empty title="This dump has none of the chosen ranks" />}
              <DumpGroups dump={dump} verdict={verdict} />
            </>
          )}
        </Loaded>
      );
    if (list.loading) return <Loading what="Looking for dumps" />;
    return (
      <Empty title="No dump in this time">
        <p>A dump shows what every thread of every rank is doing. It stops nothing.</p>
      </Empty>
    );
  };

  return (
    <div class="with-side">
      <div class="column">
        <Card title="New dump">
          <div class="stacked">
            <button
              type="button"
              class="primary"
              disabled={!running || taking === true}
              onClick={take}
            >
              {params.ranks ? "Dump the chosen ranks" : "Dump all ranks"}
            </button>
            {!running && <span class="note">Only a running job can be dumped.</span>}
            <Check
              label="Python frames only"
              checked={!!params.python}
              set={(on) => change({ python: on && 1 })}
            />
            <Check
              label="Variables"
              checked={!!params.locals}
              set={(on) => change({ locals: on && 1 })}
            />
          </div>
          {typeof taking === "object" && <Failure error={taking} />}
        </Card>
        <Card title="Earlier dumps" note={list.data?.length === LIST_MAX && `newest ${LIST_MAX}`}>
          <Loaded answer={list} what="Loading">
            {(dumps) => (
              <ul class="menu scroll">
                {dumps.map((each) => (
                  <li key={each.id}>
                    <a href={here({ dump: each.id })} aria-current={each.id === id}>
                      {moment(each.at)}
                      {each.id === verdict?.request_id && (
                        <span class="tag bad">{verdict.verdict}</span>
                      )}
                      <span class="note">{plural(countRanks(each.ranks), "rank")}</span>
                    </a>
                  </li>
                ))}
                {!dumps.length && <li class="note">None.</li>}
              </ul>
            )}
          </Loaded>
        </Card>
      </div>
      <Card
        title="Stacks"
        note={`${entry ? `at ${moment(entry.at)}, ` : ""}rarest first, innermost frame first`}
        tools={
          entry && (
            <Download request={request} name={`${job.job}-dump.json`}>
              ↓ JSON
            </Download>
          )
        }
      >
        {content()}
      </Card>
    </div>
  );
}
