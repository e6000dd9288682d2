/** An editor for read-only SQL, with the schema and examples beside it. */

import { useEffect, useRef, useState } from "preact/hooks";
import { post, useAnswer, useRows } from "../answers";
import type { Reviver } from "../api";
import { count, plural, seconds } from "../format";
import { Card, Check, Ranks } from "../parts/controls";
import { Caveat, Download, Empty, Loaded } from "../parts/states";
import { change, here } from "../route";
import type { Scope } from "../scope";
import { EXAMPLES } from "./sql_examples";

const ROWS_SHOWN = 1000;

type Value = string | number | bigint | null;

interface Table {
  columns: string[];
  rows: Value[][];
  missing?: string;
}

/** Times, ids and addresses have more digits than a JavaScript number keeps. */
const keepDigits: Reviver = (_key, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "")
    ? BigInt(context?.source ?? 0)
    : value;

const isNumber = (value: Value | undefined) =>
  typeof value === "number" || typeof value === "bigint";

function Result({ columns, rows, missing }: Table) {
  const shown = rows.slice(0, ROWS_SHOWN);
  const looks = columns.map((_, i) => (shown.some((row) => isNumber(row[i])) ? "number" : ""));
  return (
    <>
      {missing && (
        <Caveat>
          No answer came from <Ranks set={missing} />.
        </Caveat>
      )}
      <div class="scroll tall">
        <table class="result">
          <thead>
            <tr>
              {columns.map((name, i) => (
                <th key={i} class={looks[i]}>
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((row) => (
              <tr key={row}>
                {row.map((value, i) => (
                  <td key={i} class={looks[i]}>
                    {value === null ? <em class="note">NULL</em> : String(value)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {!rows.length && <Empty title="No rows" />}
      {rows.length > ROWS_SHOWN && (
        <Caveat>These are the first {count(ROWS_SHOWN)} rows. The CSV file has all.</Caveat>
      )}
    </>
  );
}

function Schema({ insert }: { insert: (text: string) => void }) {
  const answer = useRows<{ name: string; columns: string }>(
    `SELECT t.name, group_concat(c.name, ' ') AS columns
     FROM sqlite_schema t, pragma_table_info(t.name) c
     WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'raw_*' AND t.name NOT GLOB 'sqlite_*'
     GROUP BY t.name ORDER BY t.name`,
    {},
  );
  return (
    <Loaded answer={answer} what="Loading the schema">
      {(tables) => (
        <div class="schema">
          {tables.map(({ name, columns }) => (
            <details key={name}>
              <summary>{name}</summary>
              <a href={here({ sql: `SELECT * FROM ${name} LIMIT 100` })}>Show 100 rows</a>
              {columns.split(" ").map((column) => (
                <button key={column} type="button" title="Insert" onClick={() => insert(column)}>
                  {column}
                </button>
              ))}
            </details>
          ))}
        </div>
      )}
    </Loaded>
  );
}

export function SqlView({ params, filter, job }: Scope) {
  const { sql = "", everything } = params;
  const [draft, setDraft] = useState(sql);
  useEffect(() => setDraft(sql), [sql]);
  const editor = useRef<HTMLTextAreaElement>(null);
  const wanted = { ...(everything ? {} : filter), sql };
  const answer = useAnswer<Table>(sql ? post("query", { ...wanted, format: "arrays" }) : null, {
    reviver: keepDigits,
  });
  const run = () => (draft === sql ? answer.reload() : change({ sql: draft }));
  const insert = (text: string) => {
    const area = editor.current;
    area?.setRangeText(text, area.selectionStart, area.selectionEnd, "end");
    area?.focus();
    setDraft(area?.value ?? "");
  };
  const { data, elapsedMs = 0 } = answer;
  return (
    <div class="with-side">
      <div class="column">
        <Card title="Examples">
          <ul class="menu">
            {EXAMPLES.map(([question, example]) => (
              <li key={question}>
                <a href={here({ sql: example })} aria-current={example === sql}>
                  {question}
                </a>
              </li>
            ))}
          </ul>
        </Card>
        <Card title="Tables">
          <Schema insert={insert} />
        </Card>
      </div>
      <div class="column">
        <Card title="Query" note="one read-only SQLite statement">
          <textarea
            ref={editor}
            aria-label="SQL"
            rows={Math.min(Math.max(draft.split("\n").length + 1, 5), 20)}
            spellcheck={false}
            placeholder="SELECT rank, host, pid FROM ranks"
            value={draft}
            onInput={(event) => setDraft(event.currentTarget.value)}
            onKeyDown={(event) =>
              event.key === "Enter" && (event.ctrlKey || event.metaKey) && run()
            }
          />
          <div class="toolbar">
            <button type="button" class="primary" disabled={!draft.trim()} onClick={run}>
              Run
            </button>
            <kbd>Ctrl+Enter</kbd>
            <Check
              label="All jobs, ranks and time"
              checked={!!everything}
              set={(on) => change({ everything: on && 1, sql: draft })}
            />
          </div>
        </Card>
        <Card
          title="Result"
          note={data && `${plural(data.rows.length, "row")} in ${seconds(elapsedMs / 1e3)}`}
          tools={
            data && (
              <Download
                request={post("query", { ...wanted, format: "csv" })}
                name={`${job.job}.csv`}
              >
                ↓ CSV
              </Download>
            )
          }
        >
          {sql ? (
            <Loaded answer={answer} what="Running the query">
              {(table) => <Result {...table} />}
            </Loaded>
          ) : (
            <Empty title="Write a query, or choose an example">
              <p>
                <code>rank_set(rank)</code> writes a group's ranks as 0-3,7, and{" "}
                <code>quantile(buckets, 0.99)</code> merges histograms.
              </p>
            </Empty>
          )}
        </Card>
      </div>
    </div>
  );
}
