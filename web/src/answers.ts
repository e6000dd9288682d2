/** Answers of the API as state: loaded, refreshed while the page is visible, and retried. */

import { useEffect, useState } from "preact/hooks";
import { ApiError, ask, type Params, type Request, type Reviver } from "./api";
import type { Rows } from "./types";

const RETRY_MS = 2000;
/** A slow answer is refreshed less often, so that an open page keeps the coordinator this idle. */
const REST_FACTOR = 4;

export interface Answer<T> {
  data?: T | undefined;
  error?: ApiError | undefined;
  /** A new request is under way. `data` is then that of the one before, if `keep` was set. */
  loading: boolean;
  elapsedMs?: number;
  reload(): void;
}

interface Options<T = never> {
  /** An answer that has just come by another way, and stands for the first. */
  seed?: T | undefined;
  everyMs?: number | false;
  keep?: boolean;
  /** Refresh it in a hidden tab too. */
  background?: boolean;
  reviver?: Reviver;
}

type Outcome<T> = Omit<Answer<T>, "loading" | "reload"> & { key: string };

export const isTransient = (error: ApiError) => error.status === 0 || error.status === 503;

export function useAnswer<T>(request: Request | null, options: Options<T> = {}): Answer<T> {
  const [outcome, setOutcome] = useState<Outcome<T>>({ key: "" });
  const [round, setRound] = useState(0);
  const key = JSON.stringify([request, round]);

  useEffect(() => {
    if (!request) return;
    const control = new AbortController();
    let timer = 0;
    const again = (ms: number) => {
      timer = setTimeout(() => (document.hidden && !options.background ? again(250) : load()), ms);
    };
    const load = async () => {
      const began = performance.now();
      try {
        const data = await ask<T>(request, control.signal, options.reviver);
        if (control.signal.aborted) return;
        const elapsedMs = performance.now() - began;
        setOutcome({ key, data, elapsedMs });
        if (options.everyMs) again(Math.max(options.everyMs, elapsedMs * REST_FACTOR));
      } catch (cause) {
        if (control.signal.aborted) return;
        const error = cause instanceof ApiError ? cause : new ApiError(String(cause), 500);
        const transient = isTransient(error);
        setOutcome((last) => ({
          key,
          error,
          data: transient && last.key === key ? last.data : undefined,
        }));
        if (transient) again(RETRY_MS);
        else if (options.everyMs && error.status === 404) again(options.everyMs);
      }
    };
    if (options.seed) setOutcome({ key, data: options.seed });
    if (!options.seed) load();
    else if (options.everyMs) again(options.everyMs);
    return () => {
      control.abort();
      clearTimeout(timer);
    };
  }, [key, options.everyMs]);

  const reload = () => setRound((count) => count + 1);
  if (outcome.key === key) return { ...outcome, loading: false, reload };
  if (options.seed) return { data: options.seed, loading: false, reload };
  return { data: request && options.keep ? outcome.data : undefined, loading: !!request, reload };
}

export const get = (path: string, params: Params): Request => ({ path, params });
export const post = (path: string, params: Params): Request => ({ path, params, post: true });

export function useRows<Row>(sql: string | null, params: Params, options?: Options): Answer<Row[]> {
  const answer = useAnswer<Rows<Row>>(sql ? post("query", { ...params, sql }) : null, options);
  return { ...answer, data: answer.data?.rows };
}
