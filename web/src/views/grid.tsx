/** Every rank of a job, grouped by host. The pointer or the arrow keys choose one. */

import { useMemo, useState } from "preact/hooks";
import { type Point, pointIn, Tooltip, useCanvas, useWidth } from "../parts/canvas";
import { rankLink } from "../parts/controls";
import { StateName } from "../parts/symbols";
import { drawGrid, type Marking } from "./grid_drawing";
import { type Host, type Layout, layOut } from "./grid_model";

const SNAP = 8; // Pixels within which the pointer finds a cell, and a marked one first.

function findNearest(
  layout: Layout,
  point: Point,
  accept: (spot: Layout["spots"][number]) => boolean,
) {
  let [nearest, least] = [-1, Number.POSITIVE_INFINITY];
  for (const [i, spot] of layout.spots.entries()) {
    const distance = Math.max(
      Math.abs(spot.x + layout.pitch / 2 - point.x),
      Math.abs(spot.y + layout.pitch / 2 - point.y),
    );
    if (distance < least && accept(spot)) [nearest, least] = [i, distance];
  }
  return { nearest, hit: least <= Math.max(layout.pitch / 2, SNAP) };
}

export function RankGrid({ hosts, marking }: { hosts: Host[]; marking: Marking }) {
  const { holder, width } = useWidth();
  const layout = useMemo(() => layOut(hosts, width), [hosts, width]);
  const [chosen, setChosen] = useState(-1);
  const canvas = useCanvas(
    width,
    layout.height,
    (context, palette) => drawGrid(context, palette, layout, marking),
    [layout, marking],
  );
  const spot = layout.spots[chosen];
  const { pitch } = layout;

  const pointAt = (event: MouseEvent) => {
    const point = pointIn(event);
    const marked = findNearest(
      layout,
      point,
      ({ cell }) => marking.culprits.has(cell.rank) || marking.odd.includes(cell),
    );
    const { nearest, hit } = marked.hit ? marked : findNearest(layout, point, () => true);
    return hit ? nearest : -1;
  };
  const open = (position: number) => {
    const cell = layout.spots[position]?.cell;
    if (cell) location.assign(rankLink(cell.rank));
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const { x = 0, y = -pitch } = spot ?? {};
    const row = (sign: number) =>
      findNearest(
        layout,
        { x: x + pitch / 2, y: y + pitch / 2 + sign * pitch },
        (other) => Math.sign(other.y - y) === sign,
      ).nearest;
    const moves: Record<string, () => number> = {
      ArrowLeft: () => chosen - 1,
      ArrowRight: () => chosen + 1,
      ArrowUp: () => row(-1),
      ArrowDown: () => row(1),
      Home: () => 0,
      End: () => layout.spots.length - 1,
    };
    if (event.key === "Enter") open(chosen);
    const next = event.altKey ? undefined : moves[event.key]?.();
    if (next === undefined) return;
    event.preventDefault();
    if (layout.spots[next]) setChosen(next);
  };

  return (
    <div class="drawing" ref={holder}>
      <canvas
        ref={canvas}
        class={spot ? "pointing" : ""}
        tabIndex={0}
        aria-label="Ranks by host. Arrow keys choose a rank, and Enter opens it."
        data-ranks={width && layout.spots.length}
        onMouseMove={(event) => setChosen(pointAt(event))}
        onMouseLeave={() => setChosen(-1)}
        onBlur={() => setChosen(-1)}
        onClick={(event) => open(pointAt(event))}
        onKeyDown={onKeyDown}
      />
      {spot && (
        <div
          class="cursor"
          style={{
            left: `${spot.x - 2}px`,
            top: `${spot.y - 2}px`,
            width: `${Math.max(pitch, 7)}px`,
            height: `${Math.max(pitch, 7)}px`,
          }}
        />
      )}
      <Tooltip at={spot && { x: spot.x, y: spot.y + pitch }} width={width}>
        <strong>rank {spot?.cell.rank}</strong> on {spot?.cell.host}
        <p>{spot && <StateName state={spot.cell.state} />}</p>
        {marking.measure && typeof spot?.cell.value === "number" && (
          <p>
            {marking.measure.label}: {marking.measure.format(spot.cell.value)}
          </p>
        )}
      </Tooltip>
    </div>
  );
}
