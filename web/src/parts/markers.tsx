/** Markers in a table, newest first. */

import { moment, plural, seconds } from "../format";
import { writeRanks } from "../ranks";
import { link } from "../route";
import { spanParams } from "../scope";
import type { Marker, Markers } from "../types";
import { Ranks } from "./controls";
import { Caveat, Empty } from "./states";
import { SEVERITIES, StateSymbol } from "./symbols";

const TOGETHER_NS = 5e9;
const MARGIN_S = 10;

/** What many ranks report at once takes one row. */
function gather(markers: Marker[]) {
  const rows: { marker: Marker; ranks: number[]; times: number }[] = [];
  const latest = new Map<string, (typeof rows)[number]>();
  for (const marker of markers) {
    let row = latest.get(marker.label);
    if (!row || marker.start_ns - row.marker.start_ns > TOGETHER_NS) {
      row = { marker, ranks: [], times: 0 };
      latest.set(marker.label, row);
      rows.push(row);
    }
    if (marker.rank !== null) row.ranks.push(marker.rank);
    row.times++;
  }
  return rows.reverse();
}

export function MarkerTable(props: Markers & { oneRank?: boolean }) {
  const { markers, oneRank, truncated_until_ns, dropped_events } = props;
  if (!markers.length) return <Empty title="No markers in this time" />;
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>
            <th>Time</th>
            <th>Severity</th>
            {!oneRank && <th>Ranks</th>}
            <th class="wide">What happened</th>
          </tr>
        </thead>
        <tbody>
          {gather(markers).map(({ marker, ranks, times }) => {
            const start = marker.start_ns / 1e9;
            const end = (marker.end_ns ?? marker.start_ns) / 1e9;
            const around = spanParams({ from: start - MARGIN_S, to: end + MARGIN_S });
            return (
              <tr key={`${marker.start_ns} ${marker.label}`}>
                <td>
                  <a href={link("timeline", around)} title="Select the time around it">
                    {moment(start)}
                  </a>
                </td>
                <td>
                  <StateSymbol state={SEVERITIES[marker.severity]} /> {marker.severity}
                </td>
                {!oneRank && (
                  <td>{ranks.length ? <Ranks set={writeRanks(ranks)} /> : "the job"}</td>
                )}
                <td class="wrap">
                  {marker.label} <span class="tag">{marker.kind}</span>
                  {times > Math.max(new Set(ranks).size, 1) && (
                    <span class="note"> {times} times</span>
                  )}
                  {end > start && <span class="note"> for {seconds(end - start)}</span>}
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
      {truncated_until_ns ? (
        <Caveat>
          Some markers from before {moment(truncated_until_ns / 1e9)} are left out. Choose a shorter
          time or fewer ranks.
        </Caveat>
      ) : null}
      {dropped_events ? (
        <Caveat>The ranks dropped {plural(dropped_events, "event")}.</Caveat>
      ) : null}
    </div>
  );
}
