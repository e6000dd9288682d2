/** The view and its settings. They live in the address, so that it can be sent to a colleague. */

import { useEffect, useState } from "preact/hooks";
import { type Params, toQuery } from "./api";

/** These follow the user from view to view. */
const SHARED = ["job", "ranks", "since", "until"];

export interface Route {
  view: string;
  params: Record<string, string | undefined>;
}

function read(): Route {
  const [, view = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(read);
  useEffect(() => {
    const update = () => setRoute(read());
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}

let shownJob = "";

/** The bare address follows the newest job, but each link from it names that job. */
export function pinLinksTo(job: string): void {
  shownJob = job;
}

/** The address of a view. The current view keeps its settings, and another only the shared ones. */
export function link(view: string, changes: Params = {}): string {
  const current = read();
  const kept = Object.entries(current.params).filter(
    ([name]) => view === current.view || SHARED.includes(name),
  );
  const query = toQuery({ job: shownJob, ...Object.fromEntries(kept), ...changes });
  return `#/${view}${query ? `?${query}` : ""}`;
}

/** The address of another job's overview, with nothing filtered. */
export const jobLink = (job: string) => `#/overview?${toQuery({ job })}`;

export const here = (changes: Params) => link(read().view, changes);

export function change(changes: Params): void {
  location.hash = here(changes);
}

/** As `change`, with no new entry in the browser's history. */
export function amend(changes: Params): void {
  location.replace(here(changes));
}
